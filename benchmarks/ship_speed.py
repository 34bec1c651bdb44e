"""The ship paper's features beside EMD-signal and ordpy, at equal settings and to equal results.

    python benchmarks/ship_speed.py             # speed, on simulated sound
    python benchmarks/ship_speed.py --accuracy  # the features' worth instead; needs FIELDEAR_DATA

Times are CPU time on one thread.
"""

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import ordpy
import pywt
import soundfile
from PyEMD import EMD
from rounds import alternate, row, timed
from scipy.signal import hilbert
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fieldear import Array
from fieldear.toolkit.resample import resample
from fieldear.training.fitting import logistic_regression
from fieldear_ship import paper
from fieldear_ship.method.lofar import RATE_HZ
from fieldear_ship.train import augment, datasets

EXCERPT_S = paper.SAMPLE / paper.RATE_HZ
TIMED_VESSELS = 8
MOST_MODES = 12
SHUFFLES = 20
ANY_GAIN = {"range_thr": 0, "total_power_thr": 0, "svar_thr": 0, "std_thr": 0}
"""As ours, EMD-signal then ends a mode by its share of the energy, and sifts on to the trend."""


def peer(samples: Array, rate_hz: float, **settings: float) -> Array:
    """The paper's chain from libraries: a row for each mode, as `describe`."""
    smooth, *details = pywt.wavedec(samples - samples.mean(), "sym4", level=4)
    upper = np.median(abs(details[-1])) / 0.6745 * np.sqrt(2 * np.log(len(samples)))
    with np.errstate(all="ignore"):
        shrunk = [
            np.nan_to_num(pywt.threshold_firm(each, upper * 2 / 3, upper)) for each in details
        ]
    clean = pywt.waverec([smooth, *shrunk], "sym4")[: len(samples)]
    decomposition = EMD(**settings)
    decomposition.emd(clean)
    rows = []
    for mode in decomposition.get_imfs_and_residue()[0]:
        # ordpy has no reverse weighted entropy, so the peer is let off that.
        entropy = ordpy.weighted_permutation_entropy(mode)
        analytic = hilbert(mode)
        frequency_hz = np.diff(np.unwrap(np.angle(analytic))) * rate_hz / (2 * np.pi)
        rows.append([0, entropy, np.average(frequency_hz, weights=abs(analytic[1:])), 0])
    return np.array(rows).reshape(-1, 4)


def ours(samples: Array, rate_hz: float) -> Array:
    """As the detector has them."""
    return paper.describe(resample(samples, rate_hz, paper.RATE_HZ))


def speed() -> None:
    rng = np.random.default_rng(0)
    vessels = [augment.simulated_vessel(rng) for _ in range(TIMED_VESSELS)]
    sounds = [paper.middle(resample(each, RATE_HZ, paper.RATE_HZ)) for each in vessels]
    sounds = [each + rng.normal(0, 0.03, len(each)) for each in sounds]
    results = {}

    def describe_all(describe: Callable[..., Array], settings: dict[str, float]) -> None:
        results[describe] = [describe(each, paper.RATE_HZ, **settings) for each in sounds]

    costs_s = alternate(timed(describe_all, ours, {}), timed(describe_all, peer, ANY_GAIN))
    ours_ms, theirs_ms = 1_000 * costs_s / len(sounds)
    work = "`ship`, the paper's features of 0.25 s of a simulated vessel"
    row(work, ours_ms, "EMD-signal and ordpy", theirs_ms, "ms")

    columns = [paper.ENTROPY, paper.FREQUENCY]
    mine = np.vstack([each[each.any(axis=1)] for each in results[ours]])[:, columns]
    theirs = np.vstack(results[peer])[:, columns]
    print(
        f"`ship`: both sides sift by the same rules, and find the same {len(mine)} modes. Their "
        f"entropies and frequencies agree to a share of {abs(mine / theirs - 1).max():.0e}."
    )


def accuracy(data: Path) -> None:
    """A linear model shows the features' worth alone. The peer gets each clip at its own rate."""
    examples = [e for e in datasets.public_recordings(data) if e.columns["dataset"] == "SanctSound"]
    truth, sites = [each.label for each in examples], [each.group for each in examples]
    sounds = []
    for each in examples:
        samples, rate_hz = soundfile.read(each.recording.paths[0], always_2d=True)
        sounds.append((samples[rate_hz:, 0][: round(EXCERPT_S * rate_hz)], rate_hz))
    print(f"Vessel against other, by site, on {EXCERPT_S} s of {len(sounds)} SanctSound clips")
    sides = {
        "EMD-signal and ordpy": peer,
        "The same, without the rules that depend on gain": partial(peer, **ANY_GAIN),
        "fieldear": ours,
    }
    for name, describe in sides.items():
        table = np.zeros((len(sounds), MOST_MODES, 2))
        for line, sound in zip(table, sounds, strict=True):
            pairs = describe(*sound)[:MOST_MODES, [paper.ENTROPY, paper.FREQUENCY]]
            line[: len(pairs)] = np.arcsinh(pairs)
        model = make_pipeline(StandardScaler(), logistic_regression(0.1, class_weight="balanced"))
        scores = []
        for seed in range(SHUFFLES):
            folds = StratifiedGroupKFold(5, shuffle=True, random_state=seed)
            values = table.reshape(len(table), -1)
            said = cross_val_predict(model, values, truth, groups=sites, cv=folds)
            scores.append(balanced_accuracy_score(truth, said))
        print(f"  {name}: {np.mean(scores):.1%} ({min(scores):.1%} to {max(scores):.1%})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accuracy", action="store_true")
    if parser.parse_args().accuracy:
        accuracy(Path(os.environ["FIELDEAR_DATA"]))
    else:
        speed()
