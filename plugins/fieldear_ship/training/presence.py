"""The default method's first question, vessel or not: the mean of a few small networks."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from fieldear import Array
from fieldear_ship.features import PORTABLE
from fieldear_ship.training.graph import Graph, Scale
from fieldear_ship.training.rows import Origin, Rows
from fieldear_ship.training.splits import INNER_FOLDS, group_folds

NETWORKS = 8
HIDDEN_UNITS = 32
EPOCHS = 30
WEIGHT_DECAY = 0.3
MAX_OFFSET = 1.5
WEIGHTS: Mapping[tuple[bool, tuple[Origin, ...]], float] = {
    (True, (Origin.RECORDED, Origin.VARIED)): 0.5,
    (True, (Origin.SHIP_ADDED,)): 0.16,
    (True, (Origin.SIMULATED,)): 0.34,
    (False, (Origin.RECORDED, Origin.VARIED)): 0.64,
    (False, (Origin.SIMULATED,)): 0.36,
}
"""What each kind of row in a set weighs in all, however many there are: ten clips from a new
site count as much as all the real ones that the shipped model heard."""


def add_to(graph: Graph, sets: Sequence[Rows], offset: float, seed: int) -> str:
    """Fit the networks, and add their probability of a vessel to the graph."""
    scale = Scale.of(Rows.joined(sets).vectors[:, PORTABLE])
    inputs, votes = graph.scaled(graph.columns(PORTABLE), scale), []
    for member in range(NETWORKS):
        network = _fitted(sets, scale, seed * NETWORKS + member)
        (inner, outer), (inner_bias, outer_bias) = network.coefs_, network.intercepts_
        hidden = graph.node("Relu", graph.linear(inputs, inner, inner_bias))
        votes.append(graph.node("Sigmoid", graph.linear(hidden, outer, outer_bias + offset)))
    return graph.node("Mean", *votes)


def offset_for_new_sites(own: Rows, groups: Array, simulated: Rows, seed: int) -> float:
    """The log odds to add so that, on groups held out in turn, both errors are equally likely.

    A network is surer of the few vessels that it has heard than of any other.
    """
    recorded = own.origins == Origin.RECORDED
    sides = [recorded & own.is_vessel, recorded & ~own.is_vessel]
    if any(len(set(groups[side])) < INNER_FOLDS for side in sides):
        return 0.0
    scale = Scale.of(Rows.joined([own, simulated]).vectors[:, PORTABLE])
    scores = np.full(len(groups), 0.5)
    has_vessel = np.isin(groups, groups[sides[0]])
    for train, test in group_folds(has_vessel, groups, INNER_FOLDS, seed):
        network = _fitted([own.where(train), simulated], scale, seed)
        scores[test] = network.predict_proba(scale(own.vectors[test, PORTABLE]))[:, 1]

    def surplus(offset: float) -> float:
        return sum(expit(logit(scores[side]) + offset).mean() for side in sides) - 1

    return float(np.clip(brentq(surplus, -50, 50), -MAX_OFFSET, MAX_OFFSET))


def _fitted(sets: Sequence[Rows], scale: Scale, seed: int) -> MLPClassifier:
    rows, weights = Rows.joined(sets), np.concatenate([_weights(each) for each in sets])
    for side in (rows.is_vessel, ~rows.is_vessel):
        weights[side] *= len(weights) / 2 / weights[side].sum()
    network = MLPClassifier(
        (HIDDEN_UNITS,),
        alpha=WEIGHT_DECAY,
        learning_rate_init=3e-3,
        max_iter=EPOCHS,
        random_state=seed,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return network.fit(scale(rows.vectors[:, PORTABLE]), rows.is_vessel, sample_weight=weights)


def _weights(rows: Rows) -> Array:
    weights = np.zeros(len(rows.vectors))
    for (is_vessel, origins), total in WEIGHTS.items():
        chosen = (rows.is_vessel == is_vessel) & np.isin(rows.origins, origins)
        weights[chosen] = total / max(chosen.sum(), 1)
    return weights
