"""The result of training or evaluating, as data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from fieldear.training.scores import Estimate, Score
from fieldear.training.trainer import Example, Table

NEW = "new"
IN_USE = "in use"


@dataclass(frozen=True)
class Report:
    detector: str
    method: str
    """How the figures came about, in words."""
    examples: Sequence[Example] = ()
    scores: Mapping[str, Score] = field(default_factory=dict)
    """By `NEW` and `IN_USE`."""
    tables: Sequence[Table] = ()
    left_out: Sequence[str] = ()
    notes: Sequence[str] = ()
    """Cautions, and what was done."""
    outcome: Mapping[str, Any] = field(default_factory=dict)
    """What was done, for a program."""

    @property
    def groups(self) -> int:
        return len({each.group for each in self.examples})

    @property
    def labels(self) -> list[str]:
        """Of all the scores together."""
        return Score([each for score in self.scores.values() for each in score.verdicts]).labels

    def as_json(self) -> dict[str, Any]:
        return {
            "detector": self.detector,
            "method": self.method,
            "recordings": len(self.examples),
            "groups": self.groups,
            **{name.replace(" ", "_"): _score_json(score) for name, score in self.scores.items()},
            "tables": [_table_json(table) for table in self.tables],
            "left_out": list(self.left_out),
            "notes": list(self.notes),
            **self.outcome,
        }


def _score_json(score: Score) -> dict[str, Any]:
    return {
        "balanced_accuracy": _estimate_json(score.balanced_accuracy),
        "false_alarms_per_h": _estimate_json(score.false_alarms),
        "confusion": score.confusion,
        "precision": {label: _estimate_json(score.precision(label)) for label in score.labels},
        "recall": {label: _estimate_json(score.recall(label)) for label in score.labels},
        "alerts": {label: _estimate_json(share) for label, share in score.alerts.items()},
        "mistakes": [
            {"file": str(v.example.recording.paths[0]), "expected": v.expected, "said": v.said}
            for v in score.verdicts
            if not v.right
        ],
    }


def _estimate_json(estimate: Estimate | None) -> dict[str, float] | None:
    return {key: round(value, 6) for key, value in asdict(estimate).items()} if estimate else None


def _table_json(table: Table) -> dict[str, Any]:
    rows = [[_cell_json(cell) for cell in row] for row in table.rows]
    return {"title": table.title, "columns": [*table.columns], "rows": rows, "leaky": table.leaky}


def _cell_json(cell: str | float) -> str | float | None:
    """A trainer's numbers may be numpy's, or NaN; JSON holds neither."""
    if isinstance(cell, str | int):
        return cell
    return float(cell) if math.isfinite(cell) else None
