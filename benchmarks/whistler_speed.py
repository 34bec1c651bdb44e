"""The whistler paper's method beside python_speech_features, and the default one's CPU time."""

import fieldear  # isort: skip  (it keeps numpy to one thread)
import numpy as np
import python_speech_features as reference
from rounds import alternate, figure, row, timed

from fieldear.toolkit.playback import split
from fieldear_whistler import paper
from fieldear_whistler.detector import WhistlerDetector
from fieldear_whistler.simulate import confusers, random_scene

CLIPS = 240
STREAM_S = 60


def reference_features(clip):
    """The library has no detrending, so it borrows ours."""
    cepstra = reference.mfcc(
        paper.detrend(clip),
        paper.RATE_HZ,
        winlen=0.04,
        winstep=0.008,
        nfft=2048,
        ceplifter=0,
        appendEnergy=False,
        winfunc=np.hamming,
    )
    return np.hstack([cepstra, reference.delta(cepstra, 1), reference.delta(cepstra, 2)])


def our_scores(model, batches):
    return np.concatenate([paper.probabilities(model, clips) for clips in batches])


def reference_scores(model, batches):
    sequences = (np.array(list(map(reference_features, clips)), np.float32) for clips in batches)
    return np.concatenate([model.run(sequences=each)[0] for each in sequences])


def paper_method():
    """Both sides take the same clips to the same network, in the detector's batches."""
    scene = random_scene(
        np.random.default_rng(0), CLIPS * paper.CLIP / paper.RATE_HZ, paper.RATE_HZ
    )
    work = WhistlerDetector.shipped("paper"), scene.samples[0].reshape(-1, paper.BATCH, paper.CLIP)
    sides = timed(our_scores, *work), timed(reference_scores, *work)
    ours_ms, theirs_ms = 1e3 * alternate(*sides) / CLIPS
    peer = "python_speech_features and the same network"
    row("`whistler`, the paper's score of a clip", ours_ms, peer, theirs_ms, "ms")
    error = abs(our_scores(*work) - reference_scores(*work)).max()
    print(f"The two sides' whistler scores, from 0 to 1, differ by at most {error:.0e}.")


def default_method(name, axes, rate_hz, sferics):
    """In blocks as long as the detector lets a station make them."""
    rng, length, detector = np.random.default_rng(1), STREAM_S * rate_hz, WhistlerDetector()
    samples = rng.standard_normal((axes, length), np.float32)
    if sferics:
        samples += confusers.sferics(rng, length, rate_hz)
    blocks = list(split(fieldear.Block(samples, 0, rate_hz), round(detector.window_s * rate_hz)))
    (cpu_s,) = alternate(timed(fieldear.find_events, detector, blocks))
    print(f"`whistler` takes {figure(100 * np.median(cpu_s) / STREAM_S)}% of a core for {name}.")


if __name__ == "__main__":
    paper_method()
    default_method("one channel at 48 kHz among sferics", 1, 48_000, sferics=True)
    default_method("three quiet axes at 51.2 kHz", 3, 51_200, sferics=False)
