"""`fieldear train`"""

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
from fieldear.training.subject import find_subject
from fieldear.training.trials import FOLDS


def train(
    detector: options.DetectorName,
    data: Annotated[Path | None, typer.Argument(help=options.DATA_HELP)] = None,
    out: Annotated[Path | None, typer.Option(help="The model file to write.")] = None,
    group_by: options.GroupBy = None,
    label_column: options.LabelColumn = None,
    where: options.Where = None,
    folds: Annotated[int, typer.Option(min=0, help="Of cross-validation; 0 skips it.")] = FOLDS,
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
    """Teach a detector from labelled recordings."""
    subject = find_subject(detector, parse_assignments(assignments), config, plugins_dir)
    selection = Selection(label_column, group_by, [Condition.parse(each) for each in where or ()])
    if out is None:
        raise FieldearError("name the model file to write with --out FILE")
    refuse_unwritable(out)
    with explained_imports(), terminal.progress() as on_progress:
        trainer = subject.trainer(seed, on_progress)
        if rebuild:
            report = work.rebuild(trainer, public_data or data, out)
        elif data:
            report = work.train(trainer, load_dataset(trainer, data, selection), out, folds)
        else:
            raise FieldearError("give DATA or --rebuild")
    terminal.show(report, as_json, plot)
