"""The camera's network. At each step it says whether an onset has happened lately, and when.

So a clear breakup is known in two steps, while a slow one may take seven.
"""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from fieldear_substorm.method.sky import LAGS, SKY_PLANES
from fieldear_substorm.train.clips import UNSURE, Clip

WIDTHS = 24, 48, 64
STAGES = (48, 8, (1, 2)), (64, 4, (1, 3)), (128, 1, (2, 4)), (128, 1, (1, 4))
"""For each temporal convolution: its channels, its map's side, and the earlier steps it sees."""
TIMING_WEIGHT = 0.3
VIEWS = 8
"""A stream is judged in all four quarter turns and their mirror images, whose errors differ."""
MEMBERS = 2
HISTORY_SIZES = tuple(max(lags) * VIEWS * width * side**2 for width, side, lags in STAGES)

Earlier = Callable[[int, Tensor], list[Tensor]]
"""Gives a stage's maps as they were at its earlier steps, and zeros before a sequence began."""


class SkyNetwork(nn.Module):
    """The mean of members that began from other weights, and so are wrong about other skies."""

    history_shape = (MEMBERS, sum(HISTORY_SIZES))

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        torch.manual_seed(seed)
        self.members = nn.ModuleList(_Member() for _ in range(MEMBERS))

    def forward(self, image: Tensor, flow: Tensor, history: Tensor) -> tuple[Tensor, ...]:
        """One step of a stream: the next history, each lag's probability, and the logits."""
        for turn in (lambda x: x.flip(2), lambda x: x.flip(3), lambda x: x.transpose(2, 3)):
            image = torch.cat([image, turn(image)])
        steps = [member.step(image, history[n]) for n, member in enumerate(self._members())]
        histories, logits = zip(*steps, strict=True)
        stacked = torch.cat(logits)
        return torch.stack(histories), stacked.softmax(1).mean(0)[:LAGS], stacked

    def loss(self, clips: Sequence[Clip], rng: Generator) -> Tensor:
        """Each member learns by itself."""
        return torch.stack([member.loss(clips, rng) for member in self._members()]).mean()

    def fused(self) -> "SkyNetwork":
        """Fold each batch norm into its convolution, as a model file has them."""
        for layer in list(self.eval().modules()):
            if isinstance(layer, nn.Sequential) and isinstance(layer[1], nn.BatchNorm2d):
                layer[0], layer[1] = fuse_conv_bn_eval(layer[0], layer[1]), nn.Identity()
        return self

    def _members(self) -> "list[_Member]":
        return cast("list[_Member]", list(self.members))


class _Member(nn.Module):
    """Convolutions in space and in time take turns, on ever coarser maps."""

    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = WIDTHS
        self.space = nn.ModuleList(
            [
                nn.Sequential(
                    _layer(SKY_PLANES, fine, 4), _layer(fine, fine, 3), _layer(fine, middle, 4)
                ),
                nn.Sequential(_layer(middle, middle, 3), _layer(middle, coarse, 4)),
                nn.Sequential(_layer(coarse, coarse, 3), _MeanAndPeak()),
                nn.Identity(),
            ]
        )
        self.time = nn.ModuleList(
            _layer(width * (1 + len(lags)), width, 1) for width, _, lags in STAGES
        )
        self.head = nn.Conv2d(2 * coarse, LAGS + 1, 1)
        self.head.get_parameter("bias").data[LAGS] = 3

    def logits(self, maps: Tensor, earlier: Earlier) -> Tensor:
        """(units, lags + 1), of which the last stands for no onset."""
        for stage, (space, time) in enumerate(zip(self.space, self.time, strict=True)):
            maps = space(maps)
            maps = maps + time(torch.cat([maps, *earlier(stage, maps)], dim=1))
        return self.head(maps).flatten(1)

    def step(self, views: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
        """The next history, and each view's logits."""
        pasts, kept = history.split(list(HISTORY_SIZES)), []

        def earlier(stage: int, maps: Tensor) -> list[Tensor]:
            width, side, lags = STAGES[stage]
            past = pasts[stage].reshape(-1, VIEWS, width, side, side)
            kept.append(torch.cat([maps[None], past[:-1]]).flatten())
            return [past[lag - 1] for lag in lags]

        logits = self.logits(views, earlier)
        return torch.cat(kept), logits

    def loss(self, clips: Sequence[Clip], rng: Generator) -> Tensor:
        """A camera may be turned any way, and mirrored."""
        turned = (
            torch.from_numpy(clip.planes).rot90(int(rng.integers(4)), (2, 3)) for clip in clips
        )
        planes = torch.cat([each.flip(3) if rng.random() < 0.5 else each for each in turned])
        ages = torch.cat([torch.arange(len(clip.planes)) for clip in clips])[:, None, None, None]
        lags = torch.from_numpy(np.concatenate([clip.lags for clip in clips]))
        # Torch prepares its kernels anew for each size of batch, so only a few sizes are used.
        count = len(lags) // 16 * 16 or len(lags)
        planes, ages, lags = planes[:count], ages[:count], lags[:count]
        log_shares = self.logits(
            planes.to(torch.float32, memory_format=torch.channels_last),
            lambda stage, maps: [maps.roll(lag, 0) * (ages >= lag) for lag in STAGES[stage][2]],
        ).log_softmax(1)
        right, some = log_shares[range(count), lags], log_shares[:, :LAGS].logsumexp(1)
        likelihoods = torch.where(lags == LAGS, right, some + TIMING_WEIGHT * (right - some))
        return -(likelihoods * (lags != UNSURE)).mean()


class _MeanAndPeak(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([maps.mean((2, 3), keepdim=True), maps.amax((2, 3), keepdim=True)], dim=1)


def _layer(inputs: int, outputs: int, size: int) -> nn.Sequential:
    """One of size 4 halves the map."""
    convolution = nn.Conv2d(inputs, outputs, size, 2 if size == 4 else 1, int(size > 1), bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())
