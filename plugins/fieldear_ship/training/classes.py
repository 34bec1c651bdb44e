"""The default method's second question, which class of vessel: a linear model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.linear_model import LogisticRegression

from fieldear import Array
from fieldear_ship.training.graph import Graph, Scale
from fieldear_ship.training.splits import balancing_weights, best_by_group

STRENGTHS = (0.01, 0.1, 1.0, 10.0)
"""Candidates for C, with the rows' weights adding up to the number of groups."""


@dataclass(frozen=True)
class ClassModel:
    scale: Scale
    weights: Array
    """(features, classes)"""
    bias: Array

    @classmethod
    def fit(cls, vectors: Array, classes: Array, groups: Array, seed: int) -> Self:
        """With the regularisation that does best on unseen groups. `classes` counts from 0."""
        scale = Scale.of(vectors)
        values = scale(vectors)

        def fitted(strength: float, chosen: Array) -> LogisticRegression:
            weights = balancing_weights(classes[chosen], groups[chosen])
            model = LogisticRegression(C=strength, max_iter=1_000)
            return model.fit(values[chosen], classes[chosen], sample_weight=weights)

        def probabilities(strength: float, train: Array, test: Array) -> Array:
            return fitted(strength, train).predict_proba(values[test])

        strength = best_by_group(STRENGTHS, probabilities, classes, groups, seed)
        model = fitted(strength, np.arange(len(classes)))
        if len(model.classes_) == 2:
            return cls(scale, model.coef_.T * [0, 1], model.intercept_ * [0, 1])
        return cls(scale, model.coef_.T, model.intercept_)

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
