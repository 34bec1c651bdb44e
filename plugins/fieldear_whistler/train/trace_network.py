"""The network that judges a straightened patch, and says where in it the trace runs."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fieldear import Array
from fieldear_whistler.search import COLUMNS
from fieldear_whistler.train.lessons import Lessons

WIDTH = 64
BATCH = 128
LEARNING_RATE = 4e-3
SPREAD_FLOOR = 0.3
"""In columns: below this, a trace is as sharp as the spectrogram can show."""


def _layer(inputs: int, outputs: int, size: tuple[int, int], stride: tuple[int, int]) -> nn.Module:
    padding = ((size[0] - 1) // 2, (size[1] - 1) // 2)
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _along_rows(inputs: int, size: int, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv1d(inputs, WIDTH, size, padding=dilation * (size // 2), dilation=dilation)
    return nn.Sequential(convolution, nn.BatchNorm1d(WIDTH), nn.ReLU())


class TraceNetwork(nn.Module):
    """Convolutions find ridges; then each row of frequency consults the rows around it."""

    def __init__(self) -> None:
        super().__init__()
        self.ridges = nn.Sequential(
            _layer(1, 16, (4, 6), (2, 2)),
            _layer(16, 32, (4, 3), (2, 1)),
            _layer(32, 32, (3, 4), (1, 2)),
        )
        self.context = nn.Conv1d(4, 16, 4, stride=4)
        self.gather = _along_rows(32 * COLUMNS // 4 + 16, 1)
        self.consult = nn.ModuleList(_along_rows(WIDTH, 3, dilation) for dilation in (1, 2, 4, 1))
        self.by_row = nn.Conv1d(WIDTH, 2, 1)
        self.embed = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.ReLU())
        self.overall = nn.Linear(WIDTH, 2)

    def raw(self, patches: Tensor, context: Tensor) -> tuple[Tensor, ...]:
        ridges = self.ridges(patches[:, None]).transpose(2, 3).flatten(1, 2)
        rows = self.gather(torch.cat([ridges, self.context(context).relu()], dim=1))
        for layer in self.consult:
            rows = rows + layer(rows)
        embeddings = self.embed(torch.cat([rows.mean(dim=2), rows.amax(dim=2)], dim=1))
        by_row, overall = self.by_row(rows), self.overall(embeddings)
        return overall[:, 0], by_row[:, 0], by_row[:, 1], overall[:, 1], embeddings

    def forward(self, patches: Tensor, context: Tensor) -> tuple[Tensor, ...]:
        """The fields of `Verdicts`."""
        logits, presence, offsets, log_spreads, embeddings = self.raw(patches, context)
        spreads = (log_spreads.exp() - SPREAD_FLOOR).relu()
        return logits, presence.sigmoid(), offsets, spreads, embeddings


def teach(network: TraceNetwork, lessons: Lessons, batches: Iterable[Array], count: int) -> None:
    """One cycle of the learning rate over `count` batches, each a list of rows."""
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, count, pct_start=0.1)
    network.train().to(memory_format=torch.channels_last)
    for rows in batches:
        optimiser.zero_grad()
        _loss(network, lessons[rows]).backward()
        optimiser.step()
        schedule.step()
    network.eval()


def _fast() -> torch.autocast:
    """Half precision, on a processor that has it."""
    return torch.autocast("cpu", enabled=bool(torch.cpu.get_capabilities().get("avx512_bf16")))


def _loss(network: TraceNetwork, lessons: Lessons) -> Tensor:
    patches, context, is_whistler, presence, offsets, spreads = (
        torch.from_numpy(each).float() for each in vars(lessons).values()
    )
    # Contrast differs between instruments in ways that no simulator covers.
    patches = patches * torch.exp(0.15 * torch.randn(len(patches), 1, 1))
    shift = int(torch.randint(-1, 2, ()))
    patches = patches[..., (torch.arange(COLUMNS) - shift).clamp(0, COLUMNS - 1)]
    offsets = offsets + shift
    with _fast():
        said = [each.float() for each in network.raw(patches, context)]
    cross_entropy, huber = functional.binary_cross_entropy_with_logits, functional.smooth_l1_loss
    terms: tuple[tuple[float, Callable[..., Tensor], Tensor], ...] = (
        (2.0, cross_entropy, is_whistler),
        (1.0, cross_entropy, presence),
        (0.5, huber, offsets),
        (0.5, huber, torch.log(spreads + SPREAD_FLOOR)),
    )
    total = torch.zeros(())
    for answer, (weight, loss, right) in zip(said, terms, strict=False):
        known = ~right.isnan()
        total += weight * loss(answer[known], right[known], reduction="sum") / (known.sum() + 1)
    return total


def logits(network: TraceNetwork, lessons: Lessons) -> Array:
    parts = []
    with torch.no_grad(), _fast():
        for rows in np.array_split(np.arange(len(lessons)), len(lessons) // BATCH + 1):
            inputs = (
                torch.from_numpy(each[rows]).float() for each in (lessons.patches, lessons.context)
            )
            parts.append(network(*inputs)[0].float().numpy())
    return np.concatenate(parts)
