"""Fits the model that needs no calibration. It asks two questions, and both must say yes.

Are the impacts harder than rain's? A linear score of how far they stand out and how they ring
answers that, too simple to learn what sets a simulation apart from a recording.

Is it weather at all, and not a fire, a clock or an engine? A forest answers that. Real rain is on
the side of hail there, for the same reason.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression

from fieldear import Array
from fieldear_hail.corpus import Row
from fieldear_hail.texture import NAMES, VOTES

HARDNESS = [
    at
    for at, name in enumerate(NAMES)
    if name.startswith(("count", "prominence", "top", "lift", "rise", "tail"))
]
RAIN = ("rain", "rain again", "simulated rain")
NOT_WEATHER = ("other", "other again", "knocking")
RAIN_ALERTS, OTHER_ALERTS = 0.04, 0.005
"""The share of real recordings, held out from the fit, that each bar lets through."""
HARDNESS_STEEPNESS, WEATHER_STEEPNESS = 2.0, 15.0
FOLDS = 5
SHUFFLES = 3
"""A bar rests on two or three recordings, whose scores vary with the luck of the folds."""
MOST_WINDOWS = 3
"""A long recording weighs as much as this many windows."""


@dataclass(frozen=True)
class Generic:
    weights: Array
    bias: float
    forest: Any
    bar: float = 0.0

    def scores(self, rows: Sequence[Row]) -> tuple[Array, Array]:
        """Hardness and the forest's margin. Each passes above 0."""
        table, heard = _table(rows)
        hardness = np.where(heard, table @ self.weights + self.bias, -10)
        return hardness, self.forest.predict_proba(table[:, :-1])[:, 1] - self.bar

    def probabilities(self, rows: Sequence[Row]) -> Array:
        hardness, margin = self.scores(rows)
        return 1 / (1 + np.exp(-np.minimum(hardness, WEATHER_STEEPNESS * margin)))


def fit(rows: Sequence[Row], seed: int) -> Generic:
    """Fit both answers, with bars set on real recordings that each fit did not hear."""
    scores = np.zeros((2, len(rows)))
    for shuffle in range(SHUFFLES):
        for training, held in folds(rows, seed + shuffle):
            scores[:, held] += _fit_unset(training, seed).scores([rows[at] for at in held])
    hardness, weather = scores / SHUFFLES
    hardness_bar = np.quantile(list(peaks(rows, hardness, "rain").values()), 1 - RAIN_ALERTS)
    passed = np.where(hardness > hardness_bar, weather, 0)
    bar = np.quantile(list(peaks(rows, passed, "other").values()), 1 - OTHER_ALERTS)
    unset = _fit_unset(rows, seed)
    bias = float(unset.bias - hardness_bar)
    return replace(unset, bias=bias, bar=max(float(bar), 0.5))


def cross_validate(rows: Sequence[Row], seed: int) -> Array:
    """Each row's probability from a model, bars included, that never heard its recording."""
    probabilities = np.zeros(len(rows))
    for training, held in folds(rows, seed):
        probabilities[held] = fit(training, seed).probabilities([rows[at] for at in held])
    return probabilities


def folds(rows: Sequence[Row], seed: int) -> Iterator[tuple[list[Row], list[int]]]:
    """The rows to fit, and the numbers of those held out. No group is heard in both."""
    groups = np.random.default_rng(seed).permutation(sorted({g for r in rows for g in r.groups}))
    fold_of = {group: at % FOLDS for at, group in enumerate(groups)}
    homes = [[fold_of[g] for g in row.groups] or [at % FOLDS] for at, row in enumerate(rows)]
    for fold in range(FOLDS):
        training = [row for row, home in zip(rows, homes, strict=True) if fold not in home]
        yield training, [at for at, home in enumerate(homes) if home[0] == fold]


def peaks(rows: Sequence[Row], scores: Array, kind: str) -> dict[str, float]:
    """The highest score that the detector's running mean reaches in each recording of a kind."""
    series = defaultdict(list)
    for row, score in zip(rows, scores, strict=True):
        if row.kind == kind:
            series[row.recording].append(score)
    return {
        name: float(
            np.convolve(each, np.ones(votes := min(VOTES, len(each))), "valid").max() / votes
        )
        for name, each in series.items()
    }


def _fit_unset(rows: Sequence[Row], seed: int) -> Generic:
    table, heard = _table(rows)
    kinds = np.array([row.kind for row in rows])
    counts = Counter((row.kind, row.recording) for row in rows)
    weight = np.array(
        [min(1, MOST_WINDOWS / counts[r.kind, r.recording]) if r.recording else 1 for r in rows]
    )

    used, is_hail = heard & np.isin(kinds, ["hail", *RAIN]), kinds == "hail"
    chosen = table[used][:, HARDNESS]
    mean, spread = chosen.mean(axis=0), chosen.std(axis=0)
    line = LogisticRegression(C=50 / used.sum())
    line.fit((chosen - mean) / spread, is_hail[used], _balanced(weight[used], is_hail[used]))
    weights = np.zeros(len(NAMES))
    weights[HARDNESS] = HARDNESS_STEEPNESS * line.coef_[0] / spread
    bias = HARDNESS_STEEPNESS * line.intercept_[0] - weights[HARDNESS] @ mean

    # What is far too soft for hail never reaches the forest, which can spend itself on the rest.
    used, is_weather = heard & (table @ weights + bias > -2), ~np.isin(kinds, NOT_WEATHER)
    forest = ExtraTreesClassifier(80, min_samples_leaf=3, max_features=0.3, random_state=seed)
    forest.fit(table[used, :-1], is_weather[used], _balanced(weight[used], is_weather[used]))
    return Generic(weights, float(bias), forest)


def _balanced(weights: Array, classes: Array) -> Array:
    return weights * len(weights) / 2 / np.bincount(classes, weights)[classes.astype(int)]


def _table(rows: Sequence[Row]) -> tuple[Array, Array]:
    """The features, and which rows have any."""
    blank = np.zeros(len(NAMES), np.float32)
    table = np.array([blank if row.features is None else row.features for row in rows])
    return table, np.array([row.features is not None for row in rows])
