import numpy as np
import pytest
import python_speech_features as reference
from scipy import ndimage, signal

from fieldear_whistler import paper
from fieldear_whistler.method import curves, features
from fieldear_whistler.method.dispersion import Curve, apparent_share, fit_curves, unit_delay
from fieldear_whistler.simulate import random_scene
from fieldear_whistler.simulate.whistlers import GRID_HZ, Whistler, add_whistler


def test_mfccs_agree_with_python_speech_features(air):
    clip = air(0.16, 51_200).whistler(0, 4).samples + np.linspace(5, 9, 8_192)
    cepstra = reference.mfcc(
        signal.detrend(clip),
        51_200,
        winlen=0.04,
        winstep=0.008,
        nfft=2048,
        ceplifter=0,
        appendEnergy=False,
        winfunc=np.hamming,
    )
    expected = np.hstack([cepstra, reference.delta(cepstra, 1), reference.delta(cepstra, 2)])
    (ours,) = paper.mfcc(paper.detrend(clip[None].astype(np.float32)))
    assert ours.shape == (16, 39)
    assert ours == pytest.approx(expected, abs=1e-3)


def test_the_nose_arrives_first():
    frequency_hz = np.arange(1_000, 9_000)
    assert frequency_hz[unit_delay(frequency_hz, 5_000).argmin()] == pytest.approx(5_000, rel=0.03)


def test_a_fit_recovers_each_curve():
    frequency_hz, true = np.geomspace(900, 7_000, 12), [Curve(2, 40), Curve(-1, 90, 6_000)]
    arrival_s = np.array([curve.arrival_s(frequency_hz) for curve in true])
    stroke_s, dispersions, noses_hz = fit_curves(frequency_hz, arrival_s, np.ones((2, 12)))
    assert stroke_s == pytest.approx([2, -1], abs=0.05)  # 3% of the second's travel time.
    assert dispersions == pytest.approx([40, 90], rel=0.02)
    assert noses_hz == pytest.approx([np.inf, 6_000], rel=0.04)


def test_without_a_nose_the_apparent_dispersion_is_the_true_one():
    assert apparent_share(np.inf, 1_000, 8_000) == pytest.approx(1)


@pytest.mark.parametrize("length", [4_000, 40_000])
def test_overlap_add_undoes_the_stft(length):
    samples = np.random.default_rng(0).standard_normal((2, length))
    again = features.overlap_add(features.stft(samples, 128, 32), 32)
    assert again[:, 64 : length - 100] == pytest.approx(samples[:, 64:-100], abs=1e-5)


@pytest.mark.parametrize("reach", [1, 4, 10, 12])
def test_the_running_mean_is_scipys(reach):
    values = np.random.default_rng(0).standard_normal((3, 40))
    expected = ndimage.uniform_filter1d(values, 2 * reach + 1)
    assert features.running_mean(values, reach) == pytest.approx(expected)


@pytest.mark.parametrize("scale", features.SCALES)
def test_sums_from_shared_segments_are_the_plain_sums_along_each_curve(scale):
    tried, count = curves.curves_of(scale), 7
    first, shape = -tried.shifts.min(), (features.BANDS, np.ptp(tried.shifts) + count)
    heights = np.random.default_rng(0).integers(-128, 128, shape, np.int8)
    frames = tried.shifts + first + np.arange(count)[:, None, None]
    along = heights[np.arange(features.BANDS), frames] * tried.followed
    by_span = [
        along[..., low * curves.GROUP : high * curves.GROUP].sum(axis=2)
        / np.sqrt((high - low) * curves.GROUP)
        for low, high in curves.SPANS
    ]
    expected = np.max(by_span, axis=0).T / curves.STEPS_PER_SIGMA
    assert tried.sums(heights, first, count) == pytest.approx(expected)


def test_the_highest_sums_do_not_overflow():
    tried = curves.curves_of(features.SHORT)
    heights = np.full((features.BANDS, np.ptp(tried.shifts) + 1), 127, np.int8)
    expected = 127 * np.sqrt(features.BANDS) / curves.STEPS_PER_SIGMA
    assert tried.sums(heights, -tried.shifts.min(), 1) == pytest.approx(expected)


@pytest.mark.parametrize("spoil", [lambda air: air.sferics(30), lambda air: air.hum(60)])
def test_sferics_and_hum_leave_a_long_trace_most_of_its_contrast(air, spoil):
    def contrast(night):
        long = features.spectrograms(night.block().samples)[2]
        frames = ((1 + 80 / features.BAND_HZ**0.5) / features.LONG.hop_s).round().astype(int)
        return (long[np.arange(64), frames] - np.quantile(long, 0.9, axis=1))[24:56].mean()

    clean, spoilt = (air(8, 20_000).whistler(1, 80, 3) for _ in range(2))
    assert contrast(spoil(spoilt)) > 0.6 * contrast(clean) > 1


def test_a_simulated_whistler_follows_eckersleys_law():
    samples = np.zeros(60_000, np.float32)
    whistler = Whistler(Curve(0.2, 50), np.full(len(GRID_HZ), 20.0))
    add_whistler(samples, 20_000, whistler, np.ones(len(GRID_HZ)), np.random.default_rng(0))
    frequency_hz, time_s, power = signal.spectrogram(samples, 20_000, "hann", 256, 224)
    peaks_s = time_s[power[15:110].argmax(axis=1)]
    assert peaks_s == pytest.approx(0.2 + 50 / frequency_hz[15:110] ** 0.5, abs=0.01)


def test_a_seed_fixes_a_scene():
    first, again, other = (random_scene(np.random.default_rng(seed), 2) for seed in (1, 1, 2))
    assert np.array_equal(first.samples, again.samples)
    assert not np.array_equal(first.samples, other.samples)
