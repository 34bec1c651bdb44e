"""One request's way to its answer: what to send next, and when to send it again."""

import math
from collections.abc import Callable

from fieldear.delivery.requests import PIECE_BYTES, Answer, FetchClip, Piece, PushModel, State
from fieldear.hub.database import Database
from fieldear.hub.requests import Clip, Made, Outcome
from fieldear.store.models import digest

PATIENCE_S = (2.0, 120.0)
"""A station has three times as long to answer as it took last, and twice that at each miss."""
CLIP_PIECE_S, MODEL_PIECE_S = 0.1, 1.0
"""How much longer than the smallest a piece may take. Only a clip's shares its way with alerts."""
SLOW_IN_A_ROW = 3
"""Fewer slow pieces than this may be the link's jitter."""

Ending = tuple[Outcome, str]


class Pace:
    """The size of the next piece. It follows the link's speed, and finds the broker's limit."""

    def __init__(self, piece_s: float) -> None:
        self.size, self._piece_s = PIECE_BYTES[0], piece_s
        self._largest, self._proven, self._doubted = PIECE_BYTES[1], 0, 0
        self._quickest_s, self._slow = math.inf, 0

    def arrived(self, took_s: float) -> None:
        """A satellite's delay is the same for any piece, so only the time beyond it counts."""
        self._proven = max(self._proven, self.size)
        self._quickest_s = min(self._quickest_s, took_s)
        beyond_s = took_s - self._quickest_s
        self._slow = self._slow + 1 if beyond_s > self._piece_s else 0
        if beyond_s < self._piece_s / 3:
            self.size = min(2 * self.size, self._largest)
        elif self._slow == SLOW_IN_A_ROW:
            self._halve()

    def lost(self) -> None:
        """A size that has never arrived, and is lost a second time, is over a limit."""
        if self.size > self._proven:
            if self.size == self._doubted:
                self._largest = max(self.size // 2, PIECE_BYTES[0])
            self._doubted = self.size
        self._halve()

    def _halve(self) -> None:
        self.size, self._slow = max(self.size // 2, PIECE_BYTES[0]), 0


class Conversation:
    """Only an answer that brings progress is followed at once, so duplicates never multiply."""

    piece_s = MODEL_PIECE_S

    def __init__(self, made: Made) -> None:
        self.made, self.request = made, made.request
        self.due_at = -math.inf
        self.misses = 0
        """Messages since the last answer."""
        self.is_sent = False
        self._was_repeated = False
        self._asked_at, self._patience_s, self._pace = 0.0, PATIENCE_S[0], Pace(self.piece_s)

    @property
    def may_be_too_large(self) -> bool:
        return False

    def ask(self, now: float) -> str:
        if self.misses:
            self._pace.lost()
        self.misses, self.is_sent = self.misses + 1, True
        self._asked_at, self.due_at = now, now + self._patience_s
        self._patience_s = min(2 * self._patience_s, PATIENCE_S[1])
        return self._message()

    def hurry(self, now: float) -> None:
        """The link is back. A station says so just before it subscribes."""
        self.due_at, self._patience_s = min(self.due_at, now + 0.5), PATIENCE_S[0]

    def hear(self, answer: Answer, now: float) -> Ending | str | None:
        """Gives how it has ended, or how it stands, or None if nothing is new."""
        self._was_repeated, self.misses = self.misses > 1, 0
        if answer.state is State.WORKING:
            return self._advance(answer, now) or answer.detail or None
        return Outcome(answer.state), answer.detail

    def _message(self) -> str:
        return self.made.message

    def _advance(self, answer: Answer, now: float) -> Ending | str | None:
        return None

    def _progressed(self, now: float, have: int, size: int, *, with_piece: bool = True) -> str:
        self.due_at, took_s = now, now - self._asked_at
        if not self._was_repeated:  # Or there is no telling which message this answers.
            self._patience_s = min(max(3 * took_s, PATIENCE_S[0]), PATIENCE_S[1])
            if with_piece:
                self._pace.arrived(took_s)
        return f"{have * 100 // max(size, 1)}% of {size / 1000:,.0f} kB has come across"


class ModelPush(Conversation):
    """Its first message has no piece: the station refuses, or says how much it has."""

    request: PushModel

    def __init__(self, made: Made, content: Callable[[str], bytes]) -> None:
        super().__init__(made)
        self._content = content
        self._has_bytes: int | None = None

    @property
    def may_be_too_large(self) -> bool:
        return self._has_bytes is not None and self._pace.size > PIECE_BYTES[0]

    def _message(self) -> str:
        if self._has_bytes is None:
            return self.made.message
        piece = Piece.cut(self._content(self.made.subject), self._has_bytes, self._pace.size)
        return self.request.model_copy(update={"piece": piece}).encode()

    def _advance(self, answer: Answer, now: float) -> str | None:
        if answer.has_bytes is None or answer.has_bytes == self._has_bytes:
            return None
        before, self._has_bytes = self._has_bytes, answer.has_bytes
        size = self.request.file.size
        return self._progressed(now, answer.has_bytes, size, with_piece=before is not None)


class ClipFetch(Conversation):
    request: FetchClip
    piece_s = CLIP_PIECE_S

    def __init__(self, made: Made, db: Database) -> None:
        super().__init__(made)
        self._clip = Clip(db, made.station, made.subject)
        self._file, self._have = self._clip.file(whole=False), self._clip.size()
        self._beginnings = 0

    def _message(self) -> str:
        wanted = {"offset": self._have, "size": self._pace.size}
        return self.request.model_copy(update=wanted).encode()

    def hear(self, answer: Answer, now: float) -> Ending | str | None:
        if answer.state is State.DONE:  # Only the hub can tell that it has the whole.
            return None
        return super().hear(answer, now)

    def _advance(self, answer: Answer, now: float) -> Ending | str | None:
        if not ((file := answer.file) and answer.piece):
            return None
        if is_new := file != self._file:  # A step of the station's clock rewrites a clip.
            if (beginnings := self._beginnings + 1) > 3:
                return Outcome.REFUSED, "the clip keeps changing, or arriving damaged"
            self._clip.begin(file)
            self._file, self._have, self._beginnings = file, 0, beginnings
        if data := answer.piece.content_at(self._have)[: file.size - self._have]:
            self._clip.add(self._have, data)
            self._have += len(data)
        if self._have >= file.size:
            if digest(self._clip.content()) == file.sha256:
                self._clip.finish()
                return Outcome.DONE, f"{file.size / 1000:,.0f} kB"
            self._file, self._have = None, 0
        elif not (data or is_new):
            return None
        return self._progressed(now, self._have, file.size)
