"""The options that `train` and `evaluate` share."""

from pathlib import Path
from typing import Annotated

import typer

from fieldear.api.errors import FieldearError
from fieldear.training.files import refuse_unwritable

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
DATA_HELP = "A folder for each label, a CSV manifest, or a data set that the detector knows."


def _plot_file(path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in PLOT_SUFFIXES:
        raise FieldearError(f"--plot takes a name that ends in {', '.join(PLOT_SUFFIXES)}")
    refuse_unwritable(path)
    return path


DetectorName = Annotated[
    str, typer.Argument(help="A name from `fieldear plugins list`, or a table of --config.")
]
GroupBy = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="Never part rows that agree in this column."),
]
LabelColumn = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Take the labels from this column.")
]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN=A,B", help="Use only these rows; with != all the others."),
]
Seed = Annotated[int, typer.Option(min=0, max=2**31, help="The same seed gives the same result.")]
Plot = Annotated[
    Path | None, typer.Option(callback=_plot_file, help="Draw the report into this PNG file.")
]
Station = Annotated[
    Path | None,
    typer.Option(
        "--config",
        "-c",
        envvar="FIELDEAR_CONFIG",
        help="Take the plugins, settings and model in use from this station's TOML file.",
    ),
]
