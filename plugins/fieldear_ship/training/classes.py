"""The default method's second question, which class of vessel: a linear model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.linear_model import LogisticRegression

from fieldear import Array
from fieldear_ship.features import THIRDS
from fieldear_ship.training.graph import Graph, Scale
from fieldear_ship.training.splits import balancing_weights, best_by_group


class Choice(NamedTuple):
    columns: slice
    strength: float
    """C, with the rows' weights adding up to the number of groups."""


CHOICES = [Choice(columns, c) for columns in (THIRDS, slice(None)) for c in (0.03, 0.3, 3.0)]
"""A few vessels can only support the plain spectrum. Many can use every feature."""


@dataclass(frozen=True)
class ClassModel:
    scale: Scale
    weights: Array
    """(features, classes)"""
    bias: Array

    @classmethod
    def fit(cls, vectors: Array, classes: Array, groups: Array, seed: int) -> Self:
        """With the features and penalty that do best on unseen groups. `classes` counts from 0."""
        scale = Scale.of(vectors)
        values = scale(vectors)

        def fitted(choice: Choice, rows: Array) -> LogisticRegression:
            weights = balancing_weights(classes[rows], groups[rows])
            model = LogisticRegression(C=choice.strength, max_iter=1_000)
            return model.fit(values[rows, choice.columns], classes[rows], sample_weight=weights)

        def probabilities(choice: Choice, train: Array, test: Array) -> Array:
            return fitted(choice, train).predict_proba(values[test, choice.columns])

        choice = best_by_group(CHOICES, probabilities, classes, groups, seed)
        model = fitted(choice, np.arange(len(classes)))
        weights = np.zeros((vectors.shape[1], len(model.classes_)))
        bias = np.zeros(len(model.classes_))
        # With two classes there is one row of coefficients, for the second.
        last = slice(-len(model.coef_), None)
        weights[choice.columns, last], bias[last] = model.coef_.T, model.intercept_
        return cls(scale, weights, bias)

    def add_to(self, graph: Graph) -> str:
        inputs = graph.scaled("features", self.scale)
        return graph.node("Softmax", graph.linear(inputs, self.weights, self.bias))

    def to_json(self) -> dict[str, Any]:
        arrays = {**vars(self.scale), "weights": self.weights, "bias": self.bias}
        return {name: array.tolist() for name, array in arrays.items()}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        mean, spread, weights, bias = (
            np.array(saved[name]) for name in ("mean", "spread", "weights", "bias")
        )
        return cls(Scale(mean, spread), weights, bias)
