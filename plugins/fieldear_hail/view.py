"""The figure: the spectrogram, each impact's strength, and the score."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import numpy as np

from fieldear import Block, Event, Panel, Trace, Window
from fieldear.toolkit.overview import overview
from fieldear_hail.cutting import Cutter
from fieldear_hail.judge import Judge
from fieldear_hail.texture import HOP_S

MOST_POINTS = 4_000


def panels(
    judge: Judge, threshold: float, blocks: Iterable[Block], events: Sequence[Event]
) -> list[Panel]:
    stream = iter(blocks)
    first = next(stream)
    scores, stones = _Peaks(), _Peaks()

    def note(windows: Iterable[Window]) -> None:
        for window in windows:
            verdict, from_s = judge(window.samples), window.start - first.start
            scores.add(from_s + window.duration_s / 2, verdict.probability)
            if verdict.stones:
                for at_s, db in zip(verdict.stones.time_s, verdict.stones.strength_db, strict=True):
                    stones.add(from_s + at_s, db)

    def noting() -> Iterator[Block]:
        cutter = Cutter(judge.rate_hz, judge.window_s, HOP_S)
        for block in itertools.chain([first], stream):
            note(cutter.feed(block))
            yield block
        note(cutter.finish())

    top = overview(noting(), events)
    whole = top.heatmap.x_range if top.heatmap else (0.0, 1.0)
    strengths = [stones.trace("Prominent impacts", "points")]
    if judge.calibration:
        strengths += [
            Trace(whole, [judge.calibration.threshold_db] * 2, "Least for a stone", "dashed"),
            Trace(whole, [judge.calibration.rain_db] * 2, "Loudest rain", "dashed"),
        ]
    votes = [scores.trace("Window", "line"), Trace(whole, [threshold] * 2, "Threshold", "dashed")]
    return [
        top,
        Panel("Impacts", "Time (s)", "Strength (dB)", None, strengths, top.spans, whole),
        Panel("Hail", "Time (s)", "Probability", None, votes, top.spans, whole, (0, 1.05)),
    ]


class _Peaks:
    """The highest value in each step of time. The steps double when there are too many."""

    def __init__(self) -> None:
        self._step_s = 0.01
        self._highest: dict[int, tuple[float, float]] = {}

    def add(self, time_s: float, value: float) -> None:
        step = int(time_s // self._step_s)
        self._highest[step] = max((value, time_s), self._highest.get(step, (-np.inf, 0)))
        if len(self._highest) > MOST_POINTS:
            points, self._highest = self._highest.values(), {}
            self._step_s *= 2
            for value, time_s in points:
                self.add(time_s, value)

    def trace(self, label: str, style: Literal["line", "points"]) -> Trace:
        points = np.array([self._highest[step] for step in sorted(self._highest)]).reshape(-1, 2)
        return Trace(points[:, 1], points[:, 0], label, style)
