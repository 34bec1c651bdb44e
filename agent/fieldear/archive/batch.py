"""Runs what the journal lacks, and gives every outcome in the order of the recordings."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from fieldear.archive.executors import Finished
from fieldear.archive.journal import Journal
from fieldear.archive.task import Outcome, Row, Task


class Batch:
    def __init__(self, tasks: Sequence[Task], journal: Journal) -> None:
        self._tasks = tasks
        self._journal = journal
        self._keys = [journal.key(task) for task in tasks]
        earlier = map(journal.get, self._keys)
        self.owed = {n: tasks[n] for n, each in enumerate(earlier) if not each or each.problem}
        """Not done yet, or failed: the cause may have been mended."""

    def run(
        self, execute: Callable[[Mapping[int, Task]], Finished]
    ) -> Iterator[tuple[Task, Outcome]]:
        with contextlib.closing(execute(dict(self.owed))) as finished:
            for index, task in enumerate(self._tasks):
                while index in self.owed:
                    done, outcome = next(finished)
                    self._journal.put(self._keys[done], outcome)
                    del self.owed[done]
                yield task, self._outcome(index)

    def rows(self) -> Iterator[Row]:
        """Every event, once the batch has run."""
        return (row for index in range(len(self._tasks)) for row in self._outcome(index).rows)

    def _outcome(self, index: int) -> Outcome:
        outcome = self._journal.get(self._keys[index])
        assert outcome
        outcome.rows = [{"file": str(self._tasks[index].paths[0])} | row for row in outcome.rows]
        return outcome
