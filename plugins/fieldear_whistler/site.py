"""What a model has learnt at one station: a correction to the network near known examples."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fieldear import Array


@dataclass(frozen=True)
class Correction:
    """A sum of Gaussians over descriptors of candidates. Far from its centres it is zero."""

    scales: Array
    """(width,): each descriptor is divided by these."""
    centres: Array
    """(centres, width), already divided."""
    heights: Array

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        return cls(**{name: np.array(each, np.float32) for name, each in values.items()})

    def to_json(self) -> dict[str, Any]:
        return {name: each.astype(float).round(4).tolist() for name, each in vars(self).items()}

    def nearness(self, descriptors: Array) -> Array:
        """(n, centres), from 0 to 1."""
        points = descriptors / self.scales
        squares = (points**2).sum(axis=1)[:, None] + (self.centres**2).sum(axis=1)
        return np.exp(points @ self.centres.T - squares / 2)

    def logits(self, descriptors: Array) -> Array:
        return self.nearness(descriptors) @ self.heights
