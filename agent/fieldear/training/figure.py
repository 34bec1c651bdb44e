"""Draws a report: each confusion matrix, precision and recall with intervals, and any tables."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from fieldear.plot import COLOURS
from fieldear.training.report import Report
from fieldear.training.scores import Score
from fieldear.training.terminal import LEAKY, cell_text
from fieldear.training.trainer import Table

WIDTH_IN = 12
ROW_IN = 0.3


def save_figure(report: Report, path: Path) -> None:
    labels = report.labels
    heights = [2.6 + ROW_IN * len(labels), 1.2 + 1.5 * ROW_IN * len(labels)] if labels else []
    heights += [0.9 + ROW_IN * len(table.rows) for table in report.tables]
    with rc_context({"text.parse_math": False}):  # Labels are the user's text.
        figure = Figure(figsize=(WIDTH_IN, sum(heights) + 0.5), layout="constrained")
        figure.suptitle(f"{report.detector}: {len(report.examples)} recordings; {report.method}")
        rows = iter(figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0])
        if labels:
            places = next(rows).subplots(1, len(report.scores), squeeze=False)[0]
            for axes, (name, score) in zip(places, report.scores.items(), strict=True):
                _draw_confusion(axes, name, score)
            left, right = next(rows).subplots(1, 2, sharey=True)
            _draw_shares(left, "recall", report, labels)
            _draw_shares(right, "precision", report, labels)
            right.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        for row, table in zip(rows, report.tables, strict=True):
            _draw_table(row.subplots(), table)
        figure.savefig(path, dpi=110)


def _draw_confusion(axes: Any, name: str, score: Score) -> None:
    confusion = score.confusion
    counts = np.array([list(row.values()) for row in confusion.values()])
    shares = counts / counts.sum(axis=1, keepdims=True)
    axes.imshow(shares, "Blues", vmin=0, vmax=1, aspect="auto")
    for (y, x), count in np.ndenumerate(counts):
        colour = "white" if shares[y, x] > 0.5 else "black"
        axes.text(x, y, count, color=colour, ha="center", va="center")
    axes.set_xticks(range(counts.shape[1]), score.labels, rotation=30, ha="right")
    axes.set_yticks(range(len(counts)), list(confusion))
    title = [name]
    if accuracy := score.balanced_accuracy:
        title.append(f"balanced accuracy {accuracy.value:.1%}")
    if alarms := score.false_alarms:
        title.append(f"{alarms.value:.1f} false alarms an hour")
    axes.set_title(", ".join(title), fontsize="medium")
    axes.set(xlabel="said", ylabel="truth")


def _draw_shares(axes: Any, measure: str, report: Report, labels: list[str]) -> None:
    for index, (name, score) in enumerate(report.scores.items()):
        shares = [getattr(score, measure)(label) for label in labels]
        points = [(each.value, each.low, each.high) if each else (np.nan,) * 3 for each in shares]
        value, low, high = 100 * np.array(points).T
        y = np.arange(len(labels)) + 0.25 * (index - (len(report.scores) - 1) / 2)
        bars = [value - low, high - value]
        axes.errorbar(value, y, xerr=bars, fmt="o", capsize=3, color=COLOURS[index], label=name)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel=f"{measure} (%), with 95% interval", xlim=(-3, 103))
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(axis="x", alpha=0.3)


def _draw_table(axes: Any, table: Table) -> None:
    axes.axis("off")
    title = f"{table.title}\n{LEAKY}" if table.leaky else table.title
    axes.set_title(title, loc="left", fontsize="medium")
    cells = [list(table.columns), *([cell_text(cell) for cell in row] for row in table.rows)]
    axes.table(cells, cellLoc="left", bbox=(0, 0, 1, 1))
