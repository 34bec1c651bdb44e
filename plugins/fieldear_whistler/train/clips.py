"""Labelled clips of 0.16 s, for the paper's method."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fieldear import Array, Detector, find_events
from fieldear.training import Example, Job
from fieldear_whistler.detector import WhistlerDetector
from fieldear_whistler.features import BAND_HZ
from fieldear_whistler.mfcc import CLIP, RATE_HZ
from fieldear_whistler.simulate import Scene, random_scene
from fieldear_whistler.train.lessons import Truth
from fieldear_whistler.train.pieces import pieces

CLIP_S = CLIP / RATE_HZ
SCENE_S = 20 * CLIP_S
PLAIN_DB, PLAIN_RATIO = 12, 1.35
"""A simulated clip shows a whistler if one this strong falls by this ratio within it."""
MAX_CLIPS = 12_000
"""Of a user's recordings in all: a little more than the paper had."""


@dataclass(frozen=True)
class Clips:
    samples: Array
    """(clips, samples), of the first axis."""
    is_whistler: Array
    groups: Array


def simulated_clips(job: Job, scenes: int, stream: int = 0) -> Clips:
    """About as many of each kind, as in the paper. Each `stream` has scenes of its own."""
    parts = []
    for n in job.track(range(scenes), "Simulating"):
        rng = np.random.default_rng([job.seed, 20 + stream, n])
        scene = random_scene(rng, SCENE_S, RATE_HZ, whistlers=bool(n % 2))
        clips = _cut(scene.samples)
        chosen = clips[_shows_whistler(scene)] if n % 2 else clips[rng.permutation(len(clips))[:8]]
        parts.append((chosen, np.full(len(chosen), bool(n % 2)), np.full(len(chosen), n)))
    return Clips(*map(np.concatenate, zip(*parts, strict=True)))


def _shows_whistler(scene: Scene) -> Array:
    truth = Truth.of(scene)
    clip_of = np.where(truth.snr_db > PLAIN_DB, truth.arrival_s // CLIP_S, -1)
    inside = clip_of == np.arange(round(SCENE_S / CLIP_S))[:, None, None]
    octaves = inside @ np.gradient(np.log2(BAND_HZ))
    return (octaves >= np.log2(PLAIN_RATIO)).any(axis=1)


def recorded_clips(job: Job, examples: Sequence[tuple[Example, bool]]) -> Clips:
    """From recordings, each with whether it holds whistlers.

    One of a single clip is taken at its word. In a longer one, the default method locates them.
    """
    rng, locator, parts = np.random.default_rng(job.seed), WhistlerDetector(), []
    most = max(1, MAX_CLIPS // len(examples))
    for example, is_whistler in job.track(examples, "Cutting clips"):
        kept, draws = np.empty((0, CLIP), np.float32), np.empty(0)
        marks = None
        for start, samples in pieces(example, RATE_HZ):
            clips = _cut(samples)
            if is_whistler and (len(clips) > 1 or marks is not None):
                marks = _marks(example, locator) if marks is None else marks
                clips = clips[np.isin(np.arange(len(clips)), (marks - start) // CLIP_S)]
            # The clips with the lowest draws are a fair sample, in bounded memory.
            kept, draws = np.r_[kept, clips], np.r_[draws, rng.random(len(clips))]
            lowest = draws.argsort()[:most]
            kept, draws = kept[lowest], draws[lowest]
        parts.append((kept, np.full(len(kept), is_whistler), np.full(len(kept), example.group)))
    return Clips(*map(np.concatenate, zip(*parts, strict=True)))


def _marks(example: Example, locator: Detector) -> Array:
    """A time early in each trace, where it is still steep enough for one clip to show."""
    events = find_events(locator, example.recording.blocks())
    return np.array([event.start + (event.end - event.start) / 5 for event in events])


def _cut(samples: Array) -> Array:
    return samples[0, : samples.shape[1] // CLIP * CLIP].reshape(-1, CLIP)
