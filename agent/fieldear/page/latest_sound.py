"""Serves the sound that was made last."""

import os

from starlette.responses import FileResponse
from starlette.types import Receive, Scope, Send


class LatestSound:
    """A player asks for one sound in several ranges. It lies in memory, to spare the card."""

    def __init__(self) -> None:
        self.key: object = None
        self._descriptor = os.memfd_create("sound")

    def replace(self, key: object, content: bytes) -> None:
        descriptor = os.memfd_create("sound")
        with os.fdopen(descriptor, "wb", closefd=False) as file:
            file.write(content)
        os.close(self._descriptor)
        self.key, self._descriptor = key, descriptor

    def response(self) -> FileResponse:
        return _OpenFile(os.dup(self._descriptor))


class _OpenFile(FileResponse):
    """Owns its descriptor, so the next sound can't take this one's place in mid-answer."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(f"/proc/self/fd/{descriptor}", media_type="audio/wav")
        self._descriptor = descriptor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            os.close(self._descriptor)
