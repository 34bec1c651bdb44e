"""The paper's experiments on the user's recordings, with an honest split beside its own."""

import typing
from collections.abc import Sequence

import numpy as np

from fieldear import Array, FieldearError
from fieldear.training import Example, Job, Table
from fieldear_ship import paper
from fieldear_ship.lofar import WINDOW
from fieldear_ship.paper import emd
from fieldear_ship.paper.denoise import Shrinkage, denoise
from fieldear_ship.paper.entropy import pattern_shares, reverse_entropy
from fieldear_ship.training import bilstm
from fieldear_ship.training.corpus import Corpus, is_vessel, meaning, table
from fieldear_ship.training.splits import group_folds

MAX_SAMPLES = 2_000
FOLDS = 5
"""One of them is tested: 80:20."""
ADDED_NOISE_DB = 10
DENOISED_RECORDINGS = 20


def tables(examples: Sequence[Example], corpus: Corpus, job: Job) -> list[Table]:
    labels = sorted({meaning(each.label) for each in examples})
    if len(labels) < 2:
        raise FieldearError("the paper's protocol compares classes: give it at least two labels")
    rng = np.random.default_rng(job.seed)
    values, classes, groups = table(examples, corpus.descriptions(examples), labels)
    chosen = rng.permutation(len(values))[:MAX_SAMPLES]
    values, classes, groups = values[chosen], classes[chosen], groups[chosen]
    vessels = [each for each in examples if is_vessel(each)]
    drawn = rng.permutation(len(vessels))[:DENOISED_RECORDINGS]
    sounds = [corpus.stretches(vessels[index])[0][:WINDOW] for index in drawn]
    singly = np.arange(len(values))
    return [
        _recognition("The paper's split: 80:20 by window", values, classes, singly, job, True),
        _recognition("The same, 80:20 by group", values, classes, groups, job, False),
        _denoising(sounds, rng),
    ]


def _recognition(
    title: str, values: Array, classes: Array, groups: Array, job: Job, leaky: bool
) -> Table:
    if not (folds := group_folds(classes, groups, FOLDS, job.seed)):
        raise FieldearError("too few recordings to hold any out: each label needs at least two")
    train, test = folds[0]
    screen = bilstm.choose_screen(values[train], classes[train], groups[train], job.seed)
    masks = bilstm.kept(values, screen)

    def screened(ratios: Array) -> list[Array]:
        return [each[mask, None] for each, mask in zip(ratios, masks, strict=True)]

    features = {
        "energy ratio": screened(paper.energy_ratios(values)),
        "entropy-weighted energy ratio": screened(paper.entropy_weighted_ratios(values)),
        "entropy and frequency": bilstm.pairs(values, screen),
    }
    rows: list[list[str | float]] = []
    for name, sequences in features.items():
        network = bilstm.fit([sequences[n] for n in np.flatnonzero(train)], classes[train], job)
        right = network.predict([sequences[n] for n in np.flatnonzero(test)]) == classes[test]
        recalls = [right[classes[test] == each].mean() for each in np.unique(classes[test])]
        rows.append([name, int(train.sum()), len(right), right.mean(), float(np.mean(recalls))])
    columns = ["features", "trained on", "tested on", "accuracy", "balanced accuracy"]
    return Table(title, columns, rows, leaky)


def _denoising(sounds: Sequence[Array], rng: np.random.Generator) -> Table:
    clean = [(each - each.mean()) / each.std() for each in sounds]
    noisy = [each + rng.normal(0, 10 ** (-ADDED_NOISE_DB / 20), len(each)) for each in clean]

    def row(name: str, restored: Sequence[Array]) -> list[str | float]:
        errors = np.sqrt(np.mean(np.square(np.subtract(restored, clean)), axis=1))
        return [name, float(-20 * np.log10(errors).mean()), float(errors.mean())]

    rows = [row("none", noisy)]
    for shrinkage in typing.get_args(Shrinkage):
        rows.append(row(f"{shrinkage} shrinkage", [denoise(each, shrinkage) for each in noisy]))
    # Screening takes the noise-like modes away, and leaves the others and the residue.
    modes = [np.array(list(emd.decompose(each))) for each in noisy]
    reverse = [np.array([reverse_entropy(pattern_shares(mode)) for mode in own]) for own in modes]
    for screen in bilstm.SCREENS:
        parts = zip(noisy, modes, reverse, strict=True)
        restored = [sound - own[scores < screen].sum(axis=0) for sound, own, scores in parts]
        rows.append(row(f"modes screened at {screen:g}", restored))
    title = f"Denoising, with white noise added at {ADDED_NOISE_DB} dB to sound of unit RMS"
    return Table(title, ["method", "SNR (dB)", "RMSE"], rows)
