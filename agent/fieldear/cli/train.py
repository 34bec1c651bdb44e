"""`fieldear train`"""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from fieldear.api.errors import FieldearError
from fieldear.cli.options import AsJson, Assignments, PluginsDir, parse_assignments
from fieldear.training import options, terminal, work
from fieldear.training.dataset import load_dataset
from fieldear.training.extras import explained_imports
from fieldear.training.files import refuse_unwritable
from fieldear.training.manifest import Condition, Selection
from fieldear.training.on_site import Site
from fieldear.training.subject import find_subject
from fieldear.training.trials import FOLDS

TAKES = {
    "DATA": {"--out", "--group-by", "--label-column", "--where", "--set", "--plot"},
    "--rebuild": {"--out", "--data", "--set"},
    "--from-station": {"--out", "--plot"},
    "--export": {"--from-station"},
    "--install": {"--from-station"},
    "--revert": {"--from-station"},
}
"""Each way to run the command, and the options that mean something to it."""


def train(
    detector: options.DetectorName,
    data: Annotated[Path | None, typer.Argument(help=options.DATA_HELP)] = None,
    out: Annotated[Path | None, typer.Option(help="The model file to write.")] = None,
    group_by: options.GroupBy = None,
    label_column: options.LabelColumn = None,
    where: options.Where = None,
    folds: Annotated[int, typer.Option(min=0, help="Of cross-validation; 0 skips it.")] = FOLDS,
    from_station: Annotated[
        bool,
        typer.Option("--from-station", help="Learn from reviewed clips, and switch if better."),
    ] = False,
    export: Annotated[
        Path | None, typer.Option(file_okay=False, help="Copy the reviewed clips to this folder.")
    ] = None,
    install: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Switch the station to this model."),
    ] = None,
    revert: Annotated[bool, typer.Option("--revert", help="Undo the last switch.")] = False,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Remake the shipped model.")] = False,
    public_data: Annotated[
        Path | None,
        typer.Option("--data", exists=True, help="The public recordings that --rebuild needs."),
    ] = None,
    assignments: Assignments = None,
    seed: options.Seed = 0,
    as_json: AsJson = False,
    plot: options.Plot = None,
    config: options.Station = None,
    plugins_dir: PluginsDir = None,
) -> None:
    """Teach a detector from labelled recordings, or from a station's reviewed events."""
    _check_options(
        {
            "--revert": revert,
            "--install": install,
            "--export": export,
            "--from-station": from_station,
            "--rebuild": rebuild,
            "DATA": data,
            "--out": out,
            "--data": public_data,
            "--group-by": group_by,
            "--label-column": label_column,
            "--where": where,
            "--set": assignments,
            "--plot": plot,
        }
    )
    if folds == 1 or (folds == 0 and (from_station or plot)):
        raise FieldearError("judging or plotting a model takes at least 2 --folds")
    refuse_unwritable(out)
    selection = Selection(label_column, group_by, [Condition.parse(each) for each in where or ()])
    subject = find_subject(detector, parse_assignments(assignments), config, plugins_dir)
    with explained_imports(), terminal.progress() as on_progress:
        make_trainer = functools.partial(subject.trainer, seed, on_progress)
        if revert:
            report = Site(subject).revert()
        elif install:
            report = Site(subject).install(install)
        elif export:
            report = Site(subject).export(export)
        elif from_station:
            report = Site(subject).learn(make_trainer, folds, out)
        elif out is None:
            raise FieldearError("name the model file to write with --out FILE")
        elif data:
            trainer = make_trainer()
            report = work.train(trainer, load_dataset(trainer, data, selection), out, folds)
        else:
            report = work.rebuild(make_trainer(), public_data, out)
    terminal.show(report, as_json, plot)


def _check_options(values: Mapping[str, object]) -> None:
    given = [name for name, value in values.items() if value]
    if not given or given[0] not in TAKES:
        raise FieldearError("say what to learn from: DATA, --from-station or --rebuild")
    way, *others = given
    if stray := [name for name in others if name not in TAKES[way]]:
        raise FieldearError(f"{stray[0]} does not go with {way}")
