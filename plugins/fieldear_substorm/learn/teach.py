"""The training loop and its loss."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import softplus

from fieldear.training import Job
from fieldear_substorm.features import CONTEXT, IMAGE_PLANES
from fieldear_substorm.grid import cell_centres
from fieldear_substorm.learn.clips import Clip
from fieldear_substorm.learn.network import Network

BATCH_CLIPS = 8
ONSET_WEIGHT, TIMING_WEIGHT, PLACE_WEIGHT = 1.5, 0.4, 0.5


def teach(network: Network, clips: Sequence[Clip], epochs: int, rate: float, job: Job) -> None:
    """The clips must be of one kind."""
    rng = np.random.default_rng(job.seed)
    order = np.concatenate([rng.permutation(len(clips)) for _ in range(epochs)])
    batches = np.array_split(order, max(2, len(order) // BATCH_CLIPS))
    network.to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    progress = np.linspace(0, 1, len(batches), endpoint=False)
    rates = rate * np.minimum(0.1 + 20 * progress, 1) * np.minimum(1, 1.5 * (1 - progress))
    for step in job.track(range(len(batches)), f"Training the {clips[0].kind} network"):
        optimiser.param_groups[0]["lr"] = float(rates[step])
        optimiser.zero_grad()
        _loss(network, [clips[index] for index in batches[step]], rng).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2)
        optimiser.step()


def _loss(network: Network, clips: Sequence[Clip], rng: Generator) -> Tensor:
    mirrored = rng.random(len(clips)) < 0.5
    planes = torch.cat([_varied(*each, rng) for each in zip(clips, mirrored, strict=True)])
    planes = planes.to(torch.float32, memory_format=torch.channels_last)
    maps = network.maps(planes[:, :IMAGE_PLANES], planes[:, IMAGE_PLANES:])
    # The clips lie end to end, each behind the zeros with which a stream begins.
    zeros = maps.new_zeros(CONTEXT, *maps.shape[1:])
    lengths = [len(clip.planes) for clip in clips]
    logits, activations = network.judge(
        torch.cat([*(part for each in maps.split(lengths) for part in (zeros, each)), zeros, zeros])
    )
    quiet = torch.from_numpy(np.concatenate([np.pad(clip.quiet, (0, CONTEXT)) for clip in clips]))
    loss = (quiet * softplus(logits)).sum()
    if network.method == "paper":  # The pooled, linear head that gives its activation map.
        loss = loss + 0.1 * (quiet * softplus(activations.mean((1, 2)))).sum()

    first = 0
    for clip, flipped in zip(clips, mirrored, strict=True):
        for index, onset in clip.onsets:
            at = first + index
            near = logits[at - 1 : min(at + 2, first + len(clip.planes) - CONTEXT)]
            loss = loss + ONSET_WEIGHT * (softplus(-logits[at]) + softplus(-near.max())) / 2
            loss = loss - TIMING_WEIGHT * near.log_softmax(0)[1]
            if network.method == "paper":
                loss = loss + softplus(-activations[at].mean())
            elif onset.place and clip.kind == "oval":
                target = _place_target(onset.place, activations.shape[1:])
                target = target.flip(1) if flipped else target
                loss = loss - PLACE_WEIGHT * target.flatten() @ activations[
                    at
                ].flatten().log_softmax(0)
        first += len(clip.planes) + CONTEXT
    return loss / len(clips)


def _varied(clip: Clip, mirrored: bool, rng: Generator) -> Tensor:
    """The oval may be mirrored about midnight. A camera may be turned any way."""
    planes = torch.from_numpy(clip.planes)
    down, along = slice(IMAGE_PLANES, None, 2), slice(IMAGE_PLANES + 1, None, 2)
    if mirrored:
        planes = planes.flip(3)
        planes[:, along] *= -1
    if clip.kind == "sky":
        for _ in range(rng.integers(4)):
            planes = planes.rot90(1, (2, 3))
            planes[:, down], planes[:, along] = -planes[:, along], planes[:, down].clone()
    return planes


def _place_target(place: tuple[float, float], shape: tuple[int, int]) -> Tensor:
    """Shares of the four nearest cells, whose centroid is the place."""
    mlat_deg, mlt_h = abs(place[0]), (place[1] - 12) % 24 + 12
    down, along = (
        np.maximum(0, 1 - abs(np.clip(value, *centres[[0, -1]]) - centres) / np.diff(centres)[0])
        for value, centres in zip((mlat_deg, mlt_h), cell_centres(shape), strict=True)
    )
    return torch.from_numpy(np.outer(down, along)).float()
