"""What `train` and `evaluate` show: progress while they work, then the report."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fieldear.cli.output import print_json, print_table, printable, progress_bars
from fieldear.training.report import Report
from fieldear.training.scores import Estimate, Rate, Score, Share
from fieldear.training.trainer import Table

LINE_EVERY_S = 10.0
LEAKY = "LEAKY: parts of one recording are on both sides of this split, so the figures flatter."


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """A bar for each step under way; in a log, a line now and then. Prints go to stderr."""
    steps: dict[str, tuple[Any, str]] = {}
    last_line = time.monotonic()

    def on_progress(step: str, done: int, total: int) -> None:
        nonlocal last_line
        task = steps[step][0] if step in steps else bars.add_task(step)
        steps[step] = task, f"{step} {done}/{total}"
        bars.update(task, completed=done, total=total)
        if done >= total:
            bars.remove_task(steps.pop(step)[0])
        elif bars.disable and time.monotonic() - last_line > LINE_EVERY_S:
            print(", ".join(text for _, text in steps.values()), file=sys.stderr, flush=True)
            last_line = time.monotonic()

    with progress_bars() as bars, contextlib.redirect_stdout(sys.stderr):
        yield on_progress


def show(report: Report, as_json: bool, plot: Path | None) -> None:
    if as_json:
        print_json(report.as_json())
    else:
        _print_report(report)
    if plot and (report.scores or report.tables):
        from fieldear.training.figure import save_figure

        save_figure(report, plot)


def _print_report(report: Report) -> None:
    if report.examples:
        amount = f"{len(report.examples)} recordings in {report.groups} groups"
        print(f"{report.detector}: {amount}; {report.method}")
    for problem in report.left_out:
        print(f"Left out: {printable(problem)}")
    if report.scores:
        _print_comparison(report)
    for name, score in report.scores.items():
        print(f"\nWhat the model said ({name})")
        rows = ([label, *said.values()] for label, said in score.confusion.items())
        print_table(["truth", *score.labels], rows)
    for table in report.tables:
        _print_protocol_table(table)
    if report.examples and report.notes:
        print()
    for note in report.notes:
        print(printable(note))


def _print_comparison(report: Report) -> None:
    columns = [_figures(score, report.labels) for score in report.scores.values()]
    rows = (
        [name, *(_describe(column[name]) for column in columns)]
        for name in columns[0]
        if any(column[name] for column in columns)
    )
    print()
    print_table(["(95% intervals)", *report.scores], rows)


def _figures(score: Score, labels: list[str]) -> dict[str, Estimate | None]:
    figures = {"balanced accuracy": score.balanced_accuracy}
    figures["false alarms an hour"] = score.false_alarms
    for label in labels:
        figures[f"{label}: recall"] = score.recall(label)
        figures[f"{label}: precision"] = score.precision(label)
    return figures | {f"alerts on {label}": share for label, share in score.alerts.items()}


def _describe(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    if isinstance(estimate, Rate):
        numbers = f"{estimate.value:.1f} ({estimate.low:.1f} to {estimate.high:.1f})"
        return f"{numbers}  {estimate.count} in {estimate.hours:.2g} h"
    numbers = f"{estimate.value:6.1%} ({100 * estimate.low:3.0f} to {100 * estimate.high:3.0f})"
    counts = f"  {estimate.count} of {estimate.total}" if isinstance(estimate, Share) else ""
    return numbers + counts


def _print_protocol_table(table: Table) -> None:
    print(f"\n{printable(table.title)}")
    if table.leaky:
        print(LEAKY)
    print_table(table.columns, ([cell_text(cell) for cell in row] for row in table.rows))


def cell_text(cell: str | float) -> str:
    return str(cell) if isinstance(cell, str | int) else f"{cell:.4g}"
