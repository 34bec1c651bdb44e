"""How a detector is taught: the public side of `fieldear train` and `fieldear evaluate`."""

from fieldear.training.trainer import BACKGROUND, Example, Job, Table, Trainer

__all__ = ["BACKGROUND", "Example", "Job", "Table", "Trainer"]
