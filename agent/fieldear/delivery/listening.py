"""Keeps the record of when each part listened, and notices a run that was cut short."""

import contextlib
import itertools
import math
import secrets
import sqlite3
from collections import defaultdict
from collections.abc import Mapping

from fieldear.delivery.wording import Wording, duration
from fieldear.problems import RESTART, Problem, Telling
from fieldear.runtime.host import Clock
from fieldear.store import Store
from fieldear.store.listening import Hearing, Run, Spell
from fieldear.store.storage import Storage
from fieldear.store.witness import Life, Witness

SAVE_EVERY_S = 600
"""A change of state is saved at once, and those that follow wait this long."""
FORGET_EVERY_S = 86_400
SYNC_WAIT_S = 120
"""For this long after a boot, a clock that is not synchronised may be about to be."""
SHORTEST_S = 60
"""Listening for less than this, between two deaf spells, counts as deaf."""
OUTAGE_SHOWN_S = 600
_MEND = "If this happens again, check its power supply, and read the log of that time"


class Listening:
    """The daemon's main loop owns it."""

    def __init__(self, storage: Storage, clock: Clock) -> None:
        self._storage, self._clock = storage, clock
        self._id, self._began = secrets.token_hex(8), clock.monotonic()
        self._witness = Witness(storage.data_dir)
        self._last_life = self._witness.last_life()
        self._last_run = storage.find(lambda store: store.listening.last_run())
        self._knows_the_time = False
        self._outage: Problem | None = None
        self._spells: dict[str, list[Spell]] = defaultdict(list)
        """Each part's that are not saved for good. The last may still go on."""
        self._saved_at = self._forgotten_at = -math.inf
        self._has_news = True

    def outage(self, wording: Wording) -> Problem | None:
        """For a while after a start, if the run before did not stop in good order."""
        clock = self._clock
        if not self._knows_the_time and (
            self._last_life or clock.monotonic() > SYNC_WAIT_S or clock.synced()
        ):
            self._knows_the_time, self._outage = True, self._find_outage(wording)
        return self._outage if self._length_s < OUTAGE_SHOWN_S else None

    def note(self, states: Mapping[str, Hearing]) -> None:
        """Call it about once a second, after `outage` has been passed on."""
        for part in dict.fromkeys([*self._spells, *states]):
            self._follow(self._spells[part], part, states.get(part))
        self._witness.note_life(Life(self._id, self._length_s, self._clock.monotonic()))
        if not (self._has_news or self._is_time_to_forget):
            self._storage.defer_run(self._run())
        elif self._length_s - self._saved_at >= SAVE_EVERY_S and self._knows_the_time:
            self.save()

    def totals(self, since: float) -> dict[str, dict[Hearing, float]]:
        """The seconds that each part has spent in each state. While no daemon ran, it was deaf."""
        self.save()
        now, parts = self._clock.time(), [part for part, each in self._spells.items() if each]
        with self._storage.listening() as record:
            off_s = max(0, now - since - record.ran_s(since, now))
            stretches = record.between(since, now)
        totals = {part: dict.fromkeys(Hearing, 0.0) | {Hearing.DEAF: off_s} for part in parts}
        for part, start, end, state in stretches:
            if part in totals:
                totals[part][state] += end - start
        return totals

    def close(self, *, in_good_order: bool) -> None:
        if in_good_order:
            self.save(stopped=True)
            self._witness.note_life(Life(self._id, self._length_s, None))
        self._witness.close()

    @property
    def _length_s(self) -> float:
        return self._clock.monotonic() - self._began

    @property
    def _is_time_to_forget(self) -> bool:
        return self._length_s - self._forgotten_at >= FORGET_EVERY_S and self._clock.synced()

    def _run(self, *, stopped: bool = False) -> Run:
        length_s = self._length_s
        return Run(self._id, self._clock.time() - length_s, length_s, stopped)

    def _follow(self, spells: list[Spell], part: str, state: Hearing | None) -> None:
        now_s, last = self._length_s, spells[-1] if spells and spells[-1].to_s is None else None
        if state == (last and last.state):
            return
        self._has_news = True
        before = spells[-2] if len(spells) > 1 else None
        is_brief = last and last.state == Hearing.LISTENING and now_s - last.from_s < SHORTEST_S
        if is_brief and before and before.state == state == Hearing.DEAF:
            spells[-2:] = [before._replace(to_s=None)]
            return
        if last:
            spells[-1] = last._replace(to_s=now_s)
        if state:
            spells.append(Spell(self._id, part, now_s, None, state))

    def save(self, *, stopped: bool = False) -> None:
        now, length_s, earlier, life = self._clock.time(), self._length_s, [], self._last_life
        if (last := self._last_run) and life and life.run == last.id:
            earlier, self._last_run = [last._replace(length_s=life.length_s)], None
        forgets = self._is_time_to_forget

        def save(store: Store) -> None:
            self._storage.defer_run(self._run(stopped=stopped))
            store.listening.put(earlier, itertools.chain(*self._spells.values()))
            if forgets:
                store.listening.forget_old(now)

        with contextlib.suppress(sqlite3.Error):
            self._storage.write(save)
        self._saved_at, self._forgotten_at = length_s, length_s if forgets else self._forgotten_at
        self._has_news = False
        for spells in self._spells.values():
            spells[:] = [each for each in spells if each.to_s is None]

    def _find_outage(self, wording: Wording) -> Problem | None:
        """The machine's memory knows to the second, but only the disk outlasts a power cut."""
        life, run, start = self._last_life, self._last_run, self._clock.time() - self._length_s
        if life and life.alive_at is not None:
            deaf_s = self._began - life.alive_at
            cause = f"it crashed at {wording.time(start - deaf_s, seconds=True)}, "
            cause += f"and was deaf for {duration(deaf_s)}"
        elif run and not (life or run.stopped):
            known = run.start + run.length_s
            how_long = f"up to {duration(start - known)}" if start > known else "an unknown time"
            cause = f"it lost power or crashed soon after {wording.time(known, seconds=True)}, "
            cause += f"and was deaf for {how_long}"
            cause += "" if self._clock.synced() else " (its clock is not synchronised)"
        else:
            return None
        return Problem(RESTART, cause, Telling.ONCE, _MEND)
