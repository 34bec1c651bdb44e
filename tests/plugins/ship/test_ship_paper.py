import numpy as np
import ordpy
import pytest
import pywt
from PyEMD import EMD
from scipy.interpolate import CubicSpline

from fieldear_ship import paper
from fieldear_ship.paper import denoise, emd, shrink
from fieldear_ship.paper.splines import Splines, spline_mean

TIME_S = np.arange(4_000) / 8_000


@pytest.fixture
def noise():
    return np.random.default_rng(0).standard_normal(len(TIME_S))


def tone(frequency_hz):
    return np.sin(2 * np.pi * frequency_hz * TIME_S)


def test_the_shrinkages_match_pywavelets(noise):
    for kind in ("hard", "soft"):
        assert shrink(noise, 1.2, kind) == pytest.approx(pywt.threshold(noise, 1.2, kind))
    assert shrink(noise, 1.2, "firm") == pytest.approx(pywt.threshold_firm(noise, 0.8, 1.2))


@pytest.mark.parametrize("shrinkage", ["firm", "hard", "soft"])
def test_denoising_a_low_tone_removes_most_of_the_noise(shrinkage, noise):
    assert np.std(denoise(tone(40) + 0.3 * noise, shrinkage) - tone(40)) < 0.1


@pytest.mark.parametrize("count", [4, 5, 60])
@pytest.mark.parametrize("ends", ["natural", "not-a-knot"])
@pytest.mark.parametrize("length", [500, 512, 513])
def test_the_mean_of_two_splines_is_scipys(count, ends, length, noise):
    rng, splines = np.random.default_rng(0), []
    for first, last in [(-7, length - 1), (0, length + 40)]:
        inner = rng.choice(np.arange(first + 1, last), count - 2, replace=False)
        splines.append((np.r_[first, np.sort(inner), last], rng.choice(noise, count)))
    theirs = sum(CubicSpline(*each, bc_type=ends)(np.arange(length)) for each in splines)
    both = Splines(*map(np.concatenate, zip(*splines, strict=True)), count)
    assert spline_mean(both, length, natural=ends == "natural") == pytest.approx(theirs / 2)


@pytest.mark.parametrize("seed", range(6))
def test_the_modes_are_those_of_emd_signal_at_its_defaults(seed):
    noise = np.random.default_rng(seed).standard_normal(800)
    sound = np.cumsum(noise) if seed % 2 else noise
    theirs = EMD()
    theirs.emd(sound)
    assert np.array(list(emd.decompose(sound))) == pytest.approx(theirs.imfs, abs=1e-6)


def test_a_trend_has_no_modes():
    assert list(emd.decompose(TIME_S**2)) == []


def test_the_first_features_are_still_those_of_the_first_release(noise):
    rows = paper.describe_roughly(np.cumsum(noise))
    released_hz = [572.954, 279.626, 112.673, 36.405, 12.121, 0.0, 0.0, 0.0]
    assert rows[:, paper.FREQUENCY] == pytest.approx(released_hz, abs=1e-3)


@pytest.mark.parametrize("order", [3, 4, 5])
def test_the_weighted_entropy_is_ordpys(order, noise):
    for series in (noise, np.cumsum(noise), np.rint(noise)):
        theirs = ordpy.weighted_permutation_entropy(series, dx=order)
        assert paper.weighted_entropy(paper.pattern_shares(series, order)) == pytest.approx(theirs)


def test_the_reverse_entropy_follows_from_ordpys_patterns(noise):
    series = np.cumsum(noise)
    _, patterns = np.unique(ordpy.ordinal_sequence(series), axis=0, return_inverse=True)
    weights = np.lib.stride_tricks.sliding_window_view(series, 3).var(axis=1)
    shares = np.bincount(patterns.ravel(), weights) / weights.sum()
    reverse = paper.reverse_entropy(paper.pattern_shares(series))
    assert reverse == pytest.approx((shares**2).sum() - 1 / 6)
    assert paper.reverse_entropy(paper.pattern_shares(noise)) < 0.001


def test_a_description_gives_each_tones_frequency_and_share_of_the_energy():
    rows = paper.describe(tone(200) + 2 * tone(40), 8_000)
    strong = rows[paper.energy_ratios(rows) > 0.1]
    assert strong[:, paper.FREQUENCY] == pytest.approx([200, 40], rel=0.03)
    assert paper.energy_ratios(strong) == pytest.approx([0.2, 0.8], abs=0.05)
    weighted = [0.2, 0.8] * np.array(
        [ordpy.weighted_permutation_entropy(tone(f)) for f in (200, 40)]
    )
    assert paper.entropy_weighted_ratios(strong) == pytest.approx(weighted, abs=0.03)
