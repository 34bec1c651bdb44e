"""Gathers what the store knows of a period, for the report's picture and the page."""

import contextlib
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from fieldear.api.blocks import FULL_SCALE, Array
from fieldear.api.meter import Measurement
from fieldear.config import Config
from fieldear.control import Daemon, NotRunningError
from fieldear.glance.columns import Columns
from fieldear.pipeline.message import Json, iso
from fieldear.store import Store, listing
from fieldear.store.listening import Hearing, Stretch
from fieldear.store.measurements import SUMMARY, SUMMARY_S
from fieldear.store.storage import COMMIT_EVERY_S

MAX_COLUMNS = 400
STEPS_S = (SUMMARY_S, 900, 1_800, 3_600, 7_200)
LONGEST_S = MAX_COLUMNS * STEPS_S[-1]
SHORTEST_OUTAGE_S = 10
"""A restart takes about this long, and the record is this fresh."""


class Picture(NamedTuple):
    """What a source has heard or seen."""

    kind: Literal["bands", "keogram", "means"]
    rows: Sequence[str]
    """A band's centre in Hz, a place from the bottom of the image up, or a channel."""
    values: Array
    """(rows, columns), and NaN where there was no input."""
    unit: str


@dataclass
class Lane:
    """A detector, meter or recorder."""

    part: str
    stretches: list[Stretch] = field(default_factory=list)
    """In order. Where there is none, it did not exist yet, or nothing was noted."""
    marks: list[listing.Mark] = field(default_factory=list)

    @property
    def events(self) -> Counter[str]:
        """By label."""
        return sum((Counter({mark.label: mark.events}) for mark in self.marks), Counter())

    def seconds(self, state: Hearing) -> float:
        return sum(each.end - each.start for each in self.stretches if each.state is state)


class SourceGlance(NamedTuple):
    name: str
    picture: Picture | None
    lanes: Sequence[Lane]


class Glance(NamedTuple):
    station: str
    columns: Columns
    sources: Sequence[SourceGlance]

    def counts(self) -> Json:
        lanes = {
            lane.part: {"source": source.name, "events": lane.events}
            | {f"{state}_s": round(lane.seconds(state)) for state in Hearing}
            for source in self.sources
            for lane in source.lanes
        }
        period = {"since": iso(self.columns.since), "until": iso(self.columns.until)}
        events = sum(lane.events.total() for source in self.sources for lane in source.lanes)
        return {"station": self.station, **period, "events": events, "parts": lanes}


def read_glance(config: Config, since: float, until: float) -> Glance:
    """Of up to LONGEST_S. Events that are tests, or that a review has rejected, are left out."""
    step_s = next(step for step in STEPS_S if until - since <= step * MAX_COLUMNS)
    columns = Columns(since, step_s, max(1, math.ceil((until - since) / step_s)))
    now, data_dir = time.time(), config.station.data_dir
    if since < now < until + COMMIT_EVERY_S + SUMMARY_S:  # The daemon may still hold its end.
        with contextlib.suppress(NotRunningError):
            Daemon(data_dir).save()
    sources = {f"{kind}s.{name}": each.source for (kind, name), each in config.consumers().items()}
    summaries: dict[str, list[Measurement]] = defaultdict(list)
    with Store.existing(data_dir) as store:
        lanes = {part: Lane(part) for part in sources}
        for mark in listing.marks(store.db, since, until, step_s):
            part = f"detectors.{mark.detector}"
            sources.setdefault(part, mark.source)
            lanes.setdefault(part, Lane(part)).marks.append(mark)
        for stretch in _stretches(store, config, since, min(until, now)):
            if stretch.part in lanes:
                lanes[stretch.part].stretches.append(stretch)
        for each in store.measurements.between(since, until, SUMMARY):
            summaries[each.origin.source] += [each.measurement] if each.measurement.values else []
    return Glance(
        config.station.id,
        columns,
        [
            SourceGlance(
                name,
                _picture(summaries[name], columns),
                [lane for lane in lanes.values() if sources[lane.part] == name],
            )
            for name in dict.fromkeys([*config.sources, *summaries, *sources.values()])
        ],
    )


def _stretches(store: Store, config: Config, since: float, until: float) -> list[Stretch]:
    """While no daemon ran, each part was deaf, unless it is switched off."""
    record, found = store.listening, store.listening.between(since, until)
    outages, known_since = (
        [*_gaps(record.runs_between(since, until), since, until)],
        record.firsts(),
    )
    for (kind, name), table in config.consumers().items():
        first = known_since.get(part := f"{kind}s.{name}", math.inf)
        state = Hearing.DEAF if table.enabled else Hearing.RESTING
        found += [Stretch(part, start, end, state) for start, end in outages if end > first + 1]
    return sorted(found, key=lambda stretch: stretch.start)


def _gaps(
    runs: Sequence[tuple[float, float]], since: float, until: float
) -> Iterator[tuple[float, float]]:
    for start, end in [*runs, (until, until)]:
        if start - since > SHORTEST_OUTAGE_S:
            yield since, start
        since = max(since, end)


def _picture(summaries: Sequence[Measurement], columns: Columns) -> Picture | None:
    """If the source has changed its kind, the latest is shown."""
    if not summaries:
        return None
    [kind], unit = summaries[-1].values, summaries[-1].unit
    summaries = [each for each in summaries if kind in each.values]
    tables: list[Mapping[str, float | None]] = [each.values[kind] for each in summaries]
    rows = list(dict.fromkeys(key for table in tables for key in table))
    rows = rows if kind == "means" else sorted(rows, key=float)
    values = np.array([[*map(table.get, rows)] for table in tables], float).T
    times = np.array([each.start + SUMMARY_S / 2 for each in summaries])
    weights = np.array([each.coverage or 1 / SUMMARY_S for each in summaries])
    if kind == "means":
        return Picture("means", rows, columns.means(times, values, weights), unit)
    unit = "dBFS" if unit == FULL_SCALE else f"dB re 1 {unit.replace('counts', 'count')}"
    levels = columns.mean_levels(times, values, weights)
    return Picture("bands" if kind == "bands" else "keogram", rows, levels, unit) if rows else None
