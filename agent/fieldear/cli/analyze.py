"""`fieldear analyze`"""

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from fieldear.api.errors import FieldearError
from fieldear.api.event import Event
from fieldear.api.reader import Dating
from fieldear.api.zones import find_zone
from fieldear.archive import executors
from fieldear.archive.batch import Batch
from fieldear.archive.division import divide, joined_rows
from fieldear.archive.effort import Effort
from fieldear.archive.export import Format, check_export, export, format_of, is_export
from fieldear.archive.memory import Choice, learn, stations_memory
from fieldear.archive.task import Method, Outcome, Row, Task
from fieldear.cli.options import AsJson, Assignments, PluginsDir, parse_assignments
from fieldear.cli.output import brief, complain, print_json, print_table, printable, progress_bars
from fieldear.config import DEFAULT_PATH
from fieldear.pipeline.memory import recall_for
from fieldear.pipeline.message import unix
from fieldear.plot import check_plot, save_plot
from fieldear.recordings import (
    FileGroup,
    Part,
    deployments,
    find_recordings,
    open_deployment,
    parts_of,
)
from fieldear.registry import dropped_in, find_detector, use_plugins_dir
from fieldear.runtime.discovery import preload
from fieldear.runtime.forkserver import ForkServer
from fieldear.toolkit.dates import check_pattern
from fieldear.toolkit.figures import peek

Done = Iterator[tuple[Task, Outcome]]


def analyze(
    detector: Annotated[str, typer.Argument(help="A name from `fieldear plugins list`.")],
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files or folders.")],
    as_json: AsJson = False,
    assignments: Assignments = None,
    plot: Annotated[Path | None, typer.Option(help="Draw into this PNG, SVG or PDF file.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Write a .csv, .parquet or .jsonl file. An interrupted run resumes."),
    ] = None,
    form: Annotated[
        Format | None,
        typer.Option("--format", case_sensitive=False, help="Of --out; by default its suffix's."),
    ] = None,
    timezone: Annotated[
        str, typer.Option(metavar="ZONE", help="Of times that state none, as Europe/Berlin.")
    ] = "UTC",
    time_pattern: Annotated[
        str | None, typer.Option(help="How names spell their time, as %d%m%Y_%H%M%S.")
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, max=1_024, help="Processes at a time.")] = 1,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    sample_rate: Annotated[
        float | None, typer.Option(min=1e-6, help="For a CSV without times.")
    ] = None,
    plugins_dir: PluginsDir = None,
    memory: Annotated[
        Choice,
        typer.Option(
            case_sensitive=False,
            help="What it knows of the site: what a clip carries, nothing, what a station has "
            "learnt, or what it learns in a first pass.",
        ),
    ] = Choice.CLIP,
    config: Annotated[
        Path | None, typer.Option(help="The station's TOML file, for --memory station.")
    ] = None,
    table: Annotated[
        str | None, typer.Option(help="The station's table, if it has several for this detector.")
    ] = None,
) -> None:
    """Find events in recordings."""
    form = format_of(out, form)
    dating = Dating(find_zone(timezone), time_pattern and check_pattern(time_pattern))
    journal = out and out.parent / f".{out.name}.progress"
    had_progress = journal and journal.exists()
    with contextlib.ExitStack() as stack:
        forkserver = None
        if jobs > 1:
            preload([detector])
            forkserver = stack.enter_context(ForkServer())
        with contextlib.redirect_stdout(sys.stderr):
            method = _method(detector, parse_assignments(assignments), sample_rate, plugins_dir)
            found, example = find_recordings(paths, dating), method.make_detector()
            if example.takes == "image" and form in (Format.RAVEN, Format.AUDACITY):
                raise FieldearError(f"--format {form} is for sound, and {detector} takes images")
            recordings = deployments(parts_of(_inputs(found.groups, out, plot), sample_rate))
            if plot and len(recordings) > 1:
                raise FieldearError(f"--plot draws one recording, and these are {len(recordings)}")
            method = _remembering(method, memory, config, table, recordings)
            divided = [divide(parts, method, example) for parts in recordings]
            tasks = [task for own in divided for task in own]
            batch = stack.enter_context(contextlib.closing(Batch(method, tasks, journal)))
        if resumed := len(tasks) - len(batch.owed):
            print(f"resuming: {resumed} of {len(tasks)} parts are done", file=sys.stderr)
        bars = stack.enter_context(progress_bars())
        bar = bars.add_task(detector, total=len(tasks))

        def show(share: float = 0) -> None:
            bars.update(bar, completed=len(tasks) - len(batch.owed) + share)

        effort = Effort(recordings, found.passed_over, dating.timezone)
        outcomes = batch.run(_executor(scheduler, jobs, forkserver, show))
        done, events = _reported(outcomes, effort, set(paths), show), 0
        for parts, own in zip(recordings, divided, strict=True):
            rows: Iterable[Row] = joined_rows(itertools.islice(done, len(own)))
            if not (as_json or out):
                _print_events(parts, rows := list(rows), effort)
            for row in rows:
                events += 1
                if as_json:
                    print_json(row)
        for line in effort.summary(events):
            print(printable(line), file=sys.stderr)
        has_result = events or not effort.is_none
        if out and form and has_result:
            export(batch.rows, effort.readings, out, form)
            print(f"wrote {out}", file=sys.stderr)
        elif out:
            complain(f"no recording could be analysed, so {out} was not written")
        failed = effort.failed or effort.is_none
        if plot and not failed:
            _plot(recordings[0], method, batch.rows(), plot)
    if journal and not (failed and (has_result or had_progress)):
        journal.unlink()
    raise typer.Exit(2 if failed else 0)


def _inputs(groups: Sequence[FileGroup], out: Path | None, plot: Path | None) -> list[FileGroup]:
    """The recordings to analyse, once it is sure that the outputs will destroy nothing."""
    earlier = out if out and out.is_file() and out.stat().st_size else None
    # When `analyze *.csv --out events.csv` is run again, the shell names its results too.
    kept = [g for g in groups if g.reader or not out or g.paths[0].resolve() != out.resolve()]
    kept = kept or list(groups)
    files = [path for group in kept for path in group.paths]
    if plot:
        check_plot(plot, files)
    if out:
        check_export(out, files)
    if earlier:
        for path in (group.paths[0] for group in kept if not group.reader):
            # A disk that is not mounted, or `--out *.csv`.
            if not path.is_file() or (path.suffix == earlier.suffix and is_export(path)):
                raise FieldearError(f"there is no recording at {path}, so {out} is left as it is")
    return kept


def _method(
    detector: str, values: dict[str, object], sample_rate: float | None, plugins_dir: Path | None
) -> Method:
    use_plugins_dir(plugins_dir)
    parsed = find_detector(detector).Settings.parse(values)
    absolute = {key: value for key, value in parsed if key in values and isinstance(value, Path)}
    files = tuple(dropped_in(plugins_dir and plugins_dir.absolute()))
    return Method(detector, values | absolute, sample_rate, files)


def _remembering(
    method: Method,
    choice: Choice,
    config: Path | None,
    table: str | None,
    recordings: Sequence[Sequence[Part]],
) -> Method:
    if (config or table) and choice is not Choice.STATION:
        raise FieldearError("--config and --table go with --memory station; --set gives settings")
    if choice is Choice.CLIP:
        return method
    memory = None
    if choice is Choice.STATION:
        memory = stations_memory(config or DEFAULT_PATH, method.detector, table)
    elif choice is Choice.LEARN:
        memory = learn(method, recordings, lambda notice: complain(printable(notice)))
    if choice is not Choice.NONE:
        learnt = "; ".join(memory.learnt) if memory else ""
        print(f"has learnt: {printable(learnt or 'nothing yet')}", file=sys.stderr)
    return replace(method, memory=memory, recalls_clips=False)


def _executor(
    scheduler: str | None, jobs: int, forkserver: ForkServer | None, show: Callable[[float], None]
) -> executors.Executor:
    if scheduler:
        return functools.partial(executors.on_a_cluster, address=scheduler)
    if forkserver:
        return functools.partial(executors.on_local_cores, jobs=jobs, forkserver=forkserver)
    return functools.partial(executors.in_this_process, on_progress=show)


def _reported(
    outcomes: Done, effort: Effort, named: Collection[Path], show_progress: Callable[[], None]
) -> Done:
    remarked: set[str] = set()
    for task, outcome in outcomes:
        show_progress()
        for line in effort.take([task.parts[at] for at in task.own], outcome, named, remarked):
            complain(printable(line))
        yield task, outcome


def _print_events(parts: Sequence[Part], rows: Sequence[Row], effort: Effort) -> None:
    if rows or any(effort.was_analysed(part.files.paths[0]) for part in parts):
        print(
            f"{printable(_name(parts))}: {len(rows) or 'no'} event{'' if len(rows) == 1 else 's'}"
        )
    if rows:
        dated = ["start"] if "start" in rows[0] else []
        filed = ["file"] if len(parts) > 1 else []
        cells = (
            [
                *(row[key] for key in dated),
                *(Path(row[key]).name for key in filed),
                *(f"{row[key]:9.2f}" for key in ("start_s", "end_s")),
                row["label"],
                f"{row['confidence']:.2f}",
                brief(row["details"]),
            ]
            for row in rows
        )
        print_table(
            [*dated, *filed, "  start_s", "    end_s", "label", "confidence", "details"], cells
        )


def _name(parts: Sequence[Part]) -> str:
    return FileGroup([path for part in parts for path in part.files.paths], None).name


def _plot(parts: Sequence[Part], method: Method, rows: Iterable[Row], path: Path) -> None:
    def event(row: Row) -> Event:
        start, end = (unix(row[k]) if k in row else row[f"{k}_s"] for k in ("start", "end"))
        return Event(row["label"], row["confidence"], start, end, row["details"])

    with contextlib.redirect_stdout(sys.stderr):
        first, blocks = peek(method.as_heard(open_deployment(parts, method.sample_rate).blocks()))
        recall_for(first, detector := method.make_detector(), method.memory)
        panels = detector.view(blocks, list(map(event, rows)))
    save_plot(panels, _name(parts), path)
