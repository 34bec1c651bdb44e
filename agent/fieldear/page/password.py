"""Checks a page's password, and keeps a browser signed in."""

import base64
import contextlib
import hmac
import os
import secrets
import time
from collections import OrderedDict
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request

from fieldear.api.errors import FieldearError

SESSION_S = 30 * 86_400
GUESSES = 10
GUESSES_IN_S = 60
REMEMBERED_CLIENTS = 1_000
KEY_BYTES = 32


class Password:
    """A session is a signed expiry time, so it outlives this process and ends with the password."""

    def __init__(self, text: str, key_file: Path) -> None:
        if not text:
            raise FieldearError("the page's password is empty")
        self._text = text.encode()
        self._key = hmac.digest(_secret(key_file), self._text, "sha256")
        self._failures: OrderedDict[str, list[float]] = OrderedDict()
        # A browser shares cookies between the ports of a host, where a hub may run too.
        self.cookie = f"fieldear-{self._sign('name')[:8]}"

    def admits(self, request: Request) -> bool:
        expiry, _, signature = request.cookies.get(self.cookie, "").partition(".")
        if hmac.compare_digest(signature.encode(), self._sign(expiry).encode()):
            return expiry.isdecimal() and time.time() < int(expiry)
        offered = _offered(request.headers.get("authorization", ""))
        return offered is not None and self.check(request, offered)

    def check(self, request: Request, guess: bytes) -> bool:
        client, now = request.client.host if request.client else "", time.monotonic()
        recent = [at for at in self._failures.get(client, ()) if now - at < GUESSES_IN_S]
        if len(recent) >= GUESSES:
            retry = {"retry-after": str(GUESSES_IN_S)}
            raise HTTPException(429, "too many wrong passwords: wait a minute", retry)
        if hmac.compare_digest(guess, self._text):
            return True
        self._failures[client] = [*recent, now]
        self._failures.move_to_end(client)
        if len(self._failures) > REMEMBERED_CLIENTS:
            self._failures.popitem(last=False)
        return False

    def new_session(self) -> str:
        expiry = str(int(time.time()) + SESSION_S)
        return f"{expiry}.{self._sign(expiry)}"

    def _sign(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256").hex()


def _offered(authorization: str) -> bytes | None:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return value.encode("latin-1")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return None


def _secret(path: Path) -> bytes:
    """Without it, a stolen cookie would let the password be guessed offline."""
    with contextlib.suppress(OSError):
        if len(secret := path.read_bytes()) == KEY_BYTES:
            return secret
    secret = secrets.token_bytes(KEY_BYTES)
    # On a full disk the page must still open; sessions then end with the process.
    with contextlib.suppress(OSError):
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        with os.fdopen(os.open(path, flags, 0o600), "wb") as file:
            file.write(secret)
    return secret
