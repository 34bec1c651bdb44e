import json
import urllib.error
import urllib.request
from dataclasses import dataclass
from email.message import Message

import pytest


@dataclass
class Answer:
    status: int
    headers: Message
    content: bytes

    @property
    def json(self):
        return json.loads(self.content)


class Client:
    """Sends paths as they are written, and keeps no cookies."""

    def __init__(self, url):
        self.url = url
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def __call__(self, path, body=None, method=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if body is not None:
            headers.setdefault("content-type", "application/json")
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, body, headers, method=method)
        try:
            response = self._opener.open(request, timeout=120)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return Answer(response.status, response.headers, response.read())


@pytest.fixture(scope="session")
def client():
    return Client
