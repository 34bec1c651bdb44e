"""The network that classifies a straightened patch, and its training on the simulator alone."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.lr_scheduler import OneCycleLR

from fieldear import Array
from fieldear.toolkit.dsp import sigmoid
from fieldear.toolkit.synth import log_uniform
from fieldear.training import Job
from fieldear.training.fitting import minimise
from fieldear.training.graph import from_torch
from fieldear_whistler.method.evidence import Credits
from fieldear_whistler.method.features import BANDS, spectrograms
from fieldear_whistler.method.search import COLUMNS, find_candidates
from fieldear_whistler.method.traces import Verdicts, measure
from fieldear_whistler.simulate import Scene, confusers, random_scene
from fieldear_whistler.simulate.whistlers import narrow_whistler
from fieldear_whistler.train.targets import Targets, targets_of

WIDTH = 64
BATCH = 128
LEARNING_RATE = 4e-3
SPREAD_FLOOR = 0.3
"""In columns: below this, a trace is as sharp as the spectrogram can show."""

SCENE_S = 9
TRAPS = (
    confusers.falling_chorus,
    confusers.chorus,
    confusers.falling_chorus,
    confusers.emissions,
    confusers.falling_chorus,
    confusers.sferics,
    None,
)
MINED_LOGIT, TEMPTING_LOGIT = -5, -4
CREDITS = Credits(span=1.75, solitude=3.5, sferic=1.25, train=3)
"""With the first three, the most simulated traces are found for each false alarm."""
FALSE_ALARMS_PER_H = 0.08
TAIL = 15
"""The threshold is extrapolated from this many of the most tempting confusers.

Further down they thin out more slowly, so a fit to more would overshoot.
"""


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


class Pair(nn.Module):
    """The network after each training. They err on different sounds, so both have a say."""

    def __init__(self, first: TraceNetwork, second: TraceNetwork) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, patches: Tensor, context: Tensor) -> tuple[Tensor, ...]:
        logits, *measures = self.second(patches, context)
        return (logits + self.first(patches, context)[0]) / 2, *measures


def _fast() -> torch.autocast:
    """Half precision, on a processor that has it."""
    return torch.autocast("cpu", enabled=bool(torch.cpu.get_capabilities().get("avx512_bf16")))


def _loss(network: TraceNetwork, targets: Targets) -> Tensor:
    patches, context, is_whistler, presence, offsets, spreads = (
        torch.from_numpy(each).float() for each in vars(targets).values()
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


def logits(network: TraceNetwork, targets: Targets) -> Array:
    parts = []
    with torch.no_grad(), _fast():
        for rows in np.array_split(np.arange(len(targets)), len(targets) // BATCH + 1):
            inputs = map(torch.from_numpy, (targets.patches[rows], targets.context[rows]))
            parts.append(network(*(each.float() for each in inputs))[0].float().numpy())
    return np.concatenate(parts)


@dataclass(frozen=True)
class Plan:
    mixed_scenes: int = 2_800
    narrow_scenes: int = 1_500
    first_batches: int = 2_000
    mined_scenes: int = 4_000
    second_batches: int = 6_000
    threshold_scenes: int = 2_400


def rebuild(job: Job, plan: Plan) -> tuple[onnx.ModelProto, float]:
    """The graph and its threshold. A second training adds the confusers that fooled the first."""
    torch.manual_seed(job.seed)
    rng, network = np.random.default_rng(job.seed), TraceNetwork()
    parts = _mixed_scenes(job, plan.mixed_scenes) + _narrow_scenes(job, plan.narrow_scenes)
    # A crowded scene has a hundred like traces; a lone ground whistler must count as well.
    weights = np.concatenate([np.full(len(part), (len(part) + 30) ** -0.5) for part in parts])
    targets = Targets.joined(parts)
    del parts
    batches = rng.choice(len(targets), (plan.first_batches, BATCH), p=weights / weights.sum())
    _train(job, network, targets, batches)
    first = copy.deepcopy(network)

    mined = _hard_negatives(job, network, plan.mined_scenes)
    targets = Targets.joined([targets, mined])
    weights = np.r_[weights / weights.mean(), np.ones(len(mined))]
    wrongness = logits(network, targets) * (1 - 2 * targets.is_whistler)
    weights *= np.where(wrongness > TEMPTING_LOGIT, 2, np.where(wrongness < -8, 0.3, 1))
    batches = rng.choice(len(targets), (plan.second_batches, BATCH), p=weights / weights.sum())
    _train(job, network, targets, batches)

    pair = Pair(first, network)
    threshold = _threshold(job, pair, plan.threshold_scenes)
    shapes = {"patches": (1, BANDS, COLUMNS), "context": (1, 4, BANDS)}
    return from_torch(pair, shapes, [field.name for field in fields(Verdicts)]), threshold


def _mixed_scenes(job: Job, scenes: int) -> list[Targets]:
    return [
        targets_of(random_scene(_rng(job, 1, n), SCENE_S) if n % 6 else _trap(job, 1, n // 6))
        for n in job.track(range(scenes), "Simulating")
    ]


def _narrow_scenes(job: Job, scenes: int) -> list[Targets]:
    return [targets_of(_narrow_scene(job, n)) for n in job.track(range(scenes), "Simulating")]


def _hard_negatives(job: Job, network: TraceNetwork, scenes: int) -> Targets:
    found = (targets_of(_trap(job, 2, n)) for n in job.track(range(scenes), "Seeking confusers"))
    return Targets.joined(each[logits(network, each) > MINED_LOGIT] for each in found)


def _trap(job: Job, stage: int, n: int) -> Scene:
    """A scene with no whistler, and more often than in life with something like one."""
    rng = _rng(job, 10 + stage, n)
    if n % 12 == 11:
        return random_scene(rng, SCENE_S).backwards()
    return random_scene(rng, SCENE_S, whistlers=False, featuring=TRAPS[n % len(TRAPS)])


def _narrow_scene(job: Job, n: int) -> Scene:
    """A few traces of an octave or a little more, which are the hardest to tell from chorus."""
    rng = _rng(job, 4, n)
    traces = [
        narrow_whistler(rng, SCENE_S, 4 + log_uniform(rng, 4, 22), log_uniform(rng, 0.9, 1.4))
        for _ in range(rng.integers(2, 7))
    ]
    return random_scene(rng, SCENE_S, whistlers=traces)


def _train(job: Job, network: TraceNetwork, targets: Targets, batches: Array) -> None:
    """One cycle of the learning rate over the batches, each a list of rows."""
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = OneCycleLR(optimiser, LEARNING_RATE, len(batches), pct_start=0.1)
    network.train().to(memory_format=torch.channels_last)
    losses = (_loss(network, targets[rows]) for rows in job.track(list(batches), "Training"))
    minimise(losses, optimiser, schedule)
    network.eval()


def _threshold(job: Job, pair: Pair, scenes: int) -> float:
    """The confidence that fresh confusers reach at `FALSE_ALARMS_PER_H`."""
    found = [
        _highest_logit(pair, random_scene(_rng(job, 3, n), SCENE_S, whistlers=False))
        for n in job.track(range(scenes), "Choosing the threshold")
    ]
    tail = np.sort(found)[-TAIL:]
    allowed = FALSE_ALARMS_PER_H * scenes * SCENE_S / 3_600
    # The tail is about exponential, and a fit to it is steadier than its last point.
    log_odds = tail[0] + (tail - tail[0]).mean() * np.log(len(tail) / allowed)
    return round(sigmoid(np.clip(log_odds, 0, 9)), 4)


def _highest_logit(pair: Pair, scene: Scene) -> float:
    """Of the traces in a scene, as the detector scores them."""
    scales = spectrograms(scene.samples)
    if not (candidates := find_candidates(scales, 0, scene.seconds)):
        return 0
    with torch.no_grad():
        said = pair(torch.from_numpy(candidates.patches), torch.from_numpy(candidates.context))
    verdicts = Verdicts(*(each.numpy() for each in said))
    traces = measure(candidates, verdicts)
    logits = traces.logits + CREDITS.earned(traces, verdicts.presence, scales)
    return float(logits.max(where=traces.possible, initial=0))


def _rng(job: Job, stage: int, n: int) -> np.random.Generator:
    return np.random.default_rng([job.seed, stage, n])
