"""The paper's feature weights, and its general regression neural network."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from fieldear import Array

DROPPED = 8
WIDTHS = np.geomspace(0.02, 2, 9)


def entropy_weights(features: Array) -> Array:
    """Weight of each column of a (clips, features) table: the less even, the heavier."""
    spans = np.ptp(features, axis=0)
    varies = spans > 0
    scaled = (features - features.min(axis=0))[:, varies] / spans[varies]
    shares = scaled / scaled.sum(axis=0)
    entropy = np.ones(features.shape[1])
    entropy[varies] = -(shares * np.log(shares + (shares == 0))).sum(axis=0) / np.log(len(features))
    return _shares(1 - entropy)


def variation_weights(features: Array) -> Array:
    """In proportion to each column's standard deviation over its mean."""
    means = abs(features.mean(axis=0))
    return _shares(features.std(axis=0) / np.where(means > 0, means, np.inf))


def pca_weights(features: Array, explained: float = 0.85) -> Array:
    """Each column's loadings on the leading components, weighted by the variance they explain."""
    standard = (features - features.mean(axis=0)) / _spreads(features)
    _, singular, components = np.linalg.svd(standard, full_matrices=False)
    variances = _shares(singular**2)
    leading = np.searchsorted(variances.cumsum(), explained) + 1
    return _shares(variances[:leading] @ abs(components[:leading]))


WEIGHTINGS: dict[str, Callable[[Array], Array]] = {
    "entropy": entropy_weights,
    "variation": variation_weights,
    "PCA": pca_weights,
}


def heaviest(weights: Array, dropped: int = DROPPED) -> Array:
    """The columns that remain when the lightest are dropped."""
    return np.sort(np.argsort(weights, kind="stable")[dropped:])


@dataclass(frozen=True)
class Grnn:
    """The mean of the training targets, weighted by a Gaussian of the distance."""

    columns: Array
    mean: Array
    spread: Array
    patterns: Array
    """(clips, columns), z-scored."""
    targets: Array
    """(clips, classes), one-hot."""
    width: float

    @classmethod
    def fit(cls, features: Array, targets: Array, groups: Array, columns: Array) -> Self:
        """The width is the one that best predicts each clip from the other groups' clips."""
        kept = features[:, columns]
        mean, spread = kept.mean(axis=0), _spreads(kept)
        patterns = (kept - mean) / spread
        # A class that comes from a single recording could not be predicted at all without it.
        if any(len(set(groups[members > 0])) == 1 for members in targets.T):
            groups = np.arange(len(groups))
        distances = _squared_distances(patterns, patterns) + 1e12 * (groups[:, None] == groups)
        errors = [np.square(_blend(distances, targets, width) - targets).sum() for width in WIDTHS]
        return cls(columns, mean, spread, patterns, targets, float(WIDTHS[np.argmin(errors)]))

    def predict(self, features: Array) -> Array:
        """(clips, classes) shares that sum to 1."""
        points = (features[:, self.columns] - self.mean) / self.spread
        return _blend(_squared_distances(points, self.patterns), self.targets, self.width)


def _blend(distances: Array, targets: Array, width: float) -> Array:
    exponents = (distances.min(axis=1, keepdims=True) - distances) / (2 * width**2)
    weights = np.exp(np.maximum(exponents, -100))
    return weights @ targets / weights.sum(axis=1, keepdims=True)


def _squared_distances(points: Array, patterns: Array) -> Array:
    return (points**2).sum(axis=1)[:, None] + (patterns**2).sum(axis=1) - 2 * points @ patterns.T


def _spreads(features: Array) -> Array:
    return np.where(np.ptp(features, axis=0) > 0, features.std(axis=0), 1)


def _shares(values: Array) -> Array:
    return values / values.sum() if values.any() else np.full(len(values), 1 / len(values))
