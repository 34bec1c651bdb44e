"""Fits the default method: small networks for vessel or not, and a linear model for its class."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from fieldear import Array
from fieldear_ship.training.graph import Graph
from fieldear_ship.training.rows import Origin, Rows
from fieldear_ship.training.splits import balancing_weights, best_by_group

NETWORKS = 8
HIDDEN_UNITS = 32
EPOCHS = 30
WEIGHT_DECAY = 0.3
STRENGTHS = (0.01, 0.1, 1.0, 10.0)
"""The class model's C, with the recordings' weights adding up to the number of groups."""
OUTLIER = 5.0
"""Features are held within this many standard deviations, so that nothing is extrapolated."""
WEIGHTS: Mapping[tuple[bool, tuple[Origin, ...]], float] = {
    (True, (Origin.RECORDED, Origin.VARIED)): 0.5,
    (True, (Origin.SHIP_ADDED,)): 0.16,
    (True, (Origin.SIMULATED,)): 0.34,
    (False, (Origin.RECORDED, Origin.VARIED)): 0.64,
    (False, (Origin.SIMULATED,)): 0.36,
}
"""What each kind of row weighs in all, however many there are: ten clips from a new site count
as much as everything that the shipped model heard."""


def add_presence(graph: Graph, sets: Sequence[Rows], seed: int) -> str:
    """Fit networks to the rows, and add their mean probability of a vessel to the graph."""
    rows, weights = Rows.joined(sets), np.concatenate([_weights(each) for each in sets])
    for side in (rows.is_vessel, ~rows.is_vessel):
        weights[side] *= len(weights) / 2 / weights[side].sum()
    inputs, values = _standardised(graph, rows.vectors)
    votes = []
    for member in range(NETWORKS):
        network = MLPClassifier(
            (HIDDEN_UNITS,),
            alpha=WEIGHT_DECAY,
            learning_rate_init=3e-3,
            max_iter=EPOCHS,
            random_state=seed * NETWORKS + member,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(values, rows.is_vessel, sample_weight=weights)
        first, second = zip(network.coefs_, network.intercepts_, strict=True)
        hidden = graph.node("Relu", graph.linear(inputs, *first))
        votes.append(graph.node("Sigmoid", graph.linear(hidden, *second)))
    return graph.node("Mean", *votes)


def add_classes(graph: Graph, vectors: Array, classes: Array, groups: Array, seed: int) -> str:
    """Add each class's probability to the graph. `classes` counts from 0."""
    inputs, values = _standardised(graph, vectors)
    model = class_model(values, classes, groups, seed)
    weights, bias = model.coef_.T, model.intercept_
    if len(bias) == 1:
        weights, bias = np.hstack([0 * weights, weights]), np.array([0, *bias])
    return graph.node("Softmax", graph.linear(inputs, weights, bias))


def class_model(values: Array, classes: Array, groups: Array, seed: int) -> LogisticRegression:
    """Fitted to standardised rows, with the regularisation that does best on unseen groups."""

    def fitted(strength: float, chosen: Array) -> LogisticRegression:
        weights = balancing_weights(classes[chosen], groups[chosen])
        model = LogisticRegression(C=strength, max_iter=1_000)
        return model.fit(values[chosen], classes[chosen], sample_weight=weights)

    strength = best_by_group(
        STRENGTHS,
        lambda strength, train, test: fitted(strength, train).predict_proba(values[test]),
        classes,
        groups,
        seed,
    )
    return fitted(strength, np.arange(len(classes)))


def _standardised(graph: Graph, vectors: Array) -> tuple[str, Array]:
    """The graph's standardised input, and the same for these vectors."""
    scaler = StandardScaler().fit(vectors)
    inputs = graph.standardised("features", scaler.mean_, scaler.scale_)
    held = graph.node("Clip", inputs, graph.constant(-OUTLIER), graph.constant(OUTLIER))
    return held, scaler.transform(vectors).clip(-OUTLIER, OUTLIER)


def _weights(rows: Rows) -> Array:
    weights = np.zeros(len(rows.vectors))
    for (is_vessel, origins), total in WEIGHTS.items():
        chosen = (rows.is_vessel == is_vessel) & np.isin(rows.origins, origins)
        weights[chosen] = total / max(chosen.sum(), 1)
    return weights
