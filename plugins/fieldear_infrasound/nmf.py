"""The paper's feature: the dictionary of a non-negative factorisation of the spectrogram."""

import numpy as np

from fieldear import Array

ITERATIONS = 200
TINY = 1e-12


def factorise(magnitudes: Array, beta: int, rank: int) -> tuple[Array, Array]:
    """W (bins, rank) and H (rank, frames) whose product is nearest in beta-divergence.

    Beta 2 is the Euclidean distance, 1 the Kullback-Leibler divergence and 0 Itakura-Saito.
    """
    if rank == 1 and beta == 1:
        atom = magnitudes.sum(axis=1, keepdims=True)
        return atom, magnitudes.sum(axis=0, keepdims=True) / (atom.sum() + TINY)
    if rank == 1 and beta == 2:  # The leading singular vectors of such a matrix have one sign.
        left, values, right = np.linalg.svd(magnitudes, full_matrices=False)
        return abs(left[:, :1]), values[0] * abs(right[:1])
    return multiplicative_updates(magnitudes, beta, rank)


def multiplicative_updates(magnitudes: Array, beta: int, rank: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    atoms = rng.uniform(0.5, 1, (len(magnitudes), rank))
    gains = rng.uniform(0.5, 1, (rank, magnitudes.shape[1]))
    target = magnitudes + TINY
    for _ in range(ITERATIONS):
        model = atoms @ gains + TINY
        gains *= atoms.T @ (model ** (beta - 2) * target) / (atoms.T @ model ** (beta - 1))
        model = atoms @ gains + TINY
        atoms *= (model ** (beta - 2) * target) @ gains.T / (model ** (beta - 1) @ gains.T)
    return atoms, gains


def dictionary(magnitudes: Array, beta: int, rank: int) -> Array:
    """W as one vector. Scale and order are arbitrary, so atoms sum to 1 and rise in pitch."""
    atoms, _ = factorise(magnitudes / (magnitudes.mean() or 1), beta, rank)
    atoms = atoms / (atoms.sum(axis=0) + TINY)
    return atoms[:, np.argsort(np.arange(len(atoms)) @ atoms)].T.ravel()
