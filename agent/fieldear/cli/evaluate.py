"""`fieldear evaluate`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fieldear.api.errors import FieldearError
from fieldear.cli.options import AsJson, Assignments, PluginsDir, parse_assignments
from fieldear.training import options, terminal, work
from fieldear.training.dataset import load_dataset
from fieldear.training.extras import explained_imports
from fieldear.training.manifest import Condition, Selection
from fieldear.training.subject import find_subject


class Protocol(StrEnum):
    RECORDINGS = "recordings"
    PAPER = "paper"


def evaluate(
    detector: options.DetectorName,
    data: Annotated[Path, typer.Argument(help=options.DATA_HELP)],
    model: Annotated[Path | None, typer.Option(help="Test this beside the model in use.")] = None,
    protocol: Annotated[
        Protocol,
        typer.Option(case_sensitive=False, help="`paper` runs the paper's splits and ablations."),
    ] = Protocol.RECORDINGS,
    group_by: options.GroupBy = None,
    label_column: options.LabelColumn = None,
    where: options.Where = None,
    assignments: Assignments = None,
    seed: options.Seed = 0,
    as_json: AsJson = False,
    plot: options.Plot = None,
    config: options.Station = None,
    plugins_dir: PluginsDir = None,
) -> None:
    """Measure a detector on labelled recordings."""
    if model and protocol == Protocol.PAPER:
        raise FieldearError("--protocol paper fits models of its own: leave --model out")
    subject = find_subject(detector, parse_assignments(assignments), config, plugins_dir)
    selection = Selection(label_column, group_by, [Condition.parse(each) for each in where or ()])
    with explained_imports(), terminal.progress() as on_progress:
        trainer = subject.trainer(seed, on_progress)
        dataset = load_dataset(trainer, data, selection)
        if protocol == Protocol.PAPER:
            report = work.follow_paper(trainer, dataset)
        else:
            report = work.evaluate(trainer, dataset, model)
    terminal.show(report, as_json, plot)
