"""The figure: LOFAR and DEMON over time, and each spectrum at the loudest moment."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fieldear import Array, Block, Event, Heatmap, Panel, Span, Trace
from fieldear.toolkit.overview import overview
from fieldear_ship import demon, levels, lofar
from fieldear_ship.windows import stretches

MAX_COLUMNS = 600
LOFAR_TOP_HZ = 1_000
DEMON_TOP_HZ = 60
DEMON_BINS = round(DEMON_TOP_HZ / demon.STEP_HZ)
HOP_S = 1.0


def panels(blocks: Iterable[Block], events: Sequence[Event], channel: int | None) -> list[Panel]:
    stream = iter(blocks)
    first = next(stream)
    head = list(_first_seconds(itertools.chain([first], stream)))
    history = _History(LOFAR_TOP_HZ + DEMON_BINS)
    loudest: tuple[tuple[bool, float], float, Array, Array] | None = None
    for start, samples in stretches(itertools.chain(head, stream), channel, lofar.WINDOW_S, HOP_S):
        lines_db = lofar.analyse(samples).steady_db
        modulation_db = demon.modulation_db(demon.envelopes(samples.astype(np.float64)))
        history.add(start - first.start, [*lines_db[:LOFAR_TOP_HZ], *modulation_db[:DEMON_BINS]])
        middle = start + lofar.WINDOW_S / 2
        rank = (
            any(each.start <= middle <= each.end for each in events),
            levels.levels_db(samples)[0],
        )
        if loudest is None or rank > loudest[0]:
            loudest = rank, middle - first.start, lines_db, modulation_db
    if loudest is None:
        return [overview(head, events)]

    _, at_s, lines_db, modulation_db = loudest
    spans = [Span(each.start - first.start, each.end - first.start, each.label) for each in events]
    lofargram = history.heatmap(slice(LOFAR_TOP_HZ), 1, (0, 15))
    demongram = history.heatmap(slice(LOFAR_TOP_HZ, None), demon.STEP_HZ, (3, 18))
    return [
        Panel("LOFAR", "Time (s)", "Frequency (Hz)", lofargram, spans=spans),
        Panel("DEMON", "Time (s)", "Modulation (Hz)", demongram, spans=spans),
        _lofar_spectrum(lines_db, at_s),
        _demon_spectrum(modulation_db, at_s),
    ]


def _first_seconds(blocks: Iterator[Block]) -> Iterator[Block]:
    """Kept for a plain spectrogram, in case the recording has no whole window."""
    held_s = 0.0
    for block in blocks:
        yield block
        if (held_s := held_s + block.duration_s) > lofar.WINDOW_S:
            return


def _lofar_spectrum(lines_db: Array, at_s: float) -> Panel:
    bins = np.arange(lofar.LOW_HZ, lofar.TOP_HZ)
    lines = np.rint(lofar.peaks(lines_db, lofar.TONAL_DB, lofar.LOW_HZ)).astype(int)
    traces = [Trace(bins, lines_db[bins]), Trace(lines, lines_db[lines], "tonals", "points")]
    title = f"LOFAR spectrum at {at_s:.0f} s"
    return Panel(title, "Frequency (Hz)", "dB above background", traces=traces)


def _demon_spectrum(modulation_db: Array, at_s: float) -> Panel:
    rates_hz = np.arange(len(modulation_db)) * demon.STEP_HZ
    traces = [Trace(rates_hz, np.maximum(modulation_db, 0))]
    if shaft := demon.shaft(modulation_db):
        label = f"shaft, {shaft.rate_hz:.2f} Hz"
        traces.append(Trace([shaft.rate_hz] * 2, [0, modulation_db.max()], label, "dashed"))
    title = f"DEMON spectrum at {at_s:.0f} s"
    return Panel(title, "Modulation (Hz)", "dB above background", traces=traces)


class _History:
    """Mean spectra in equal steps of time, which double in width when there are too many."""

    def __init__(self, bins: int) -> None:
        self._width_s = HOP_S
        self._sums = np.zeros((MAX_COLUMNS, bins), np.float32)
        self._counts = np.zeros((MAX_COLUMNS, 1), np.float32)

    def add(self, time_s: float, spectrum: Sequence[float]) -> None:
        while (column := int(max(time_s + HOP_S / 2, 0) / self._width_s)) >= MAX_COLUMNS:
            self._width_s *= 2
            for table in (self._sums, self._counts):
                table[: MAX_COLUMNS // 2] = table[::2] + table[1::2]
                table[MAX_COLUMNS // 2 :] = 0
        self._sums[column] += spectrum
        self._counts[column] += 1

    def heatmap(self, bins: slice, step_hz: float, limits_db: tuple[float, float]) -> Heatmap:
        used = np.flatnonzero(self._counts).max() + 1
        counts = self._counts[:used]
        means = self._sums[:used, bins] / np.where(counts > 0, counts, np.nan)
        from_s = (lofar.WINDOW_S - HOP_S) / 2
        x_range = from_s, from_s + float(used * self._width_s)
        y_range = -step_hz / 2, (means.shape[1] - 0.5) * step_hz
        return Heatmap(means.T, x_range, y_range, "dB above background", limits_db)
