"""Permutation entropies, with each ordinal pattern weighted by its variance."""

import itertools
import math

import numpy as np

from fieldear import Array

ORDER = 3


def pattern_shares(series: Array, order: int = ORDER) -> Array:
    """The weight that falls on each of the order! patterns. Equal values rank by position."""
    lagged = [series[lag : len(series) - order + 1 + lag] for lag in range(order)]
    # A pattern's Lehmer code counts, for each value, the later ones that are smaller.
    codes, weights = np.zeros(len(lagged[0]), np.intp), np.zeros(len(lagged[0]))
    for first, second in itertools.combinations(range(order), 2):
        fall = lagged[first] - lagged[second]
        codes += (fall > 0) * math.factorial(order - 1 - first)
        weights += fall * fall  # Summed over the pairs, this is the variance times order squared.
    totals = np.bincount(codes, weights, math.factorial(order))
    return totals / totals.sum()


def weighted_entropy(shares: Array) -> float:
    """From 0 for one pattern alone to 1 for all alike."""
    seen = shares[shares > 0]
    return float(-(seen @ np.log(seen)) / np.log(len(shares)))


def reverse_entropy(shares: Array) -> float:
    """The squared distance from white noise, which scores 0."""
    return float(((shares - 1 / len(shares)) ** 2).sum())
