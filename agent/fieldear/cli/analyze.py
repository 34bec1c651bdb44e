"""`fieldear analyze`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from fieldear.analysis import analyse, event_row
from fieldear.api.errors import FieldearError, RecordingError
from fieldear.cli.options import AsJson, Assignments, PluginsDir, parse_assignments
from fieldear.cli.output import brief, complain, print_json, print_table, printable, progress_bars
from fieldear.recordings import open_recordings
from fieldear.registry import find_detector, use_plugins_dir


def analyze(
    detector: Annotated[str, typer.Argument(help="A name from `fieldear plugins list`.")],
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files or folders.")],
    as_json: AsJson = False,
    assignments: Assignments = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the events into this PNG file.")] = None,
    sample_rate: Annotated[float | None, typer.Option(help="For a CSV without times.")] = None,
    plugins_dir: PluginsDir = None,
) -> None:
    """Find events in recordings."""
    use_plugins_dir(plugins_dir)
    kind = find_detector(detector)
    settings = kind.Settings.parse(parse_assignments(assignments))
    groups = open_recordings(paths)
    if plot and len(groups) > 1:
        raise FieldearError(f"--plot draws one recording, and these are {len(groups)}")
    failed = False
    remarks: set[str] = set()
    for group in groups:
        try:
            recording = group.open(sample_rate)
        except RecordingError as error:
            complain(str(error))
            failed = True
            continue
        instance = kind(settings)
        with progress_bars() as bars:
            bar = bars.add_task(group.name, total=recording.duration_s)
            found = analyse(instance, recording, lambda s, b=bar: bars.update(b, completed=s))  # type: ignore[misc]
        rows = [event_row(event, instance, recording) for event in found.events]
        if as_json:
            for row in rows:
                print_json(row)
        elif rows or not found.problem:
            _print_events(group.name, rows)
        for remark in {*instance.faults(), *instance.notices()} - remarks:
            complain(remark)
            remarks.add(remark)
        if found.problem:
            complain(found.problem)
            failed = True
        elif plot:
            from fieldear.plot import save_plot

            save_plot(kind(settings).view(recording.blocks(), found.events), group.name, plot)
    raise typer.Exit(2 if failed else 0)


def _print_events(name: str, rows: list[dict[str, Any]]) -> None:
    print(f"{printable(name)}: {len(rows) or 'no'} event{'' if len(rows) == 1 else 's'}")
    if not rows:
        return
    dated = ["start"] if "start" in rows[0] else []
    cells = (
        [
            *(row[key] for key in dated),
            *(f"{row[key]:9.2f}" for key in ("start_s", "end_s")),
            row["label"],
            f"{row['confidence']:.2f}",
            brief(row["details"]),
        ]
        for row in rows
    )
    print_table([*dated, "  start_s", "    end_s", "label", "confidence", "details"], cells)
