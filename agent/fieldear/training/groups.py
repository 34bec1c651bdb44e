"""Which examples belong together, and folds that never part them."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from fieldear.api.errors import FieldearError
from fieldear.training.trainer import BACKGROUND, Example

MIN_GROUPS = 3
"""With fewer, a model would learn a label from one recording or be judged on none."""


def join(names: Sequence[str], ties: Sequence[Iterable[Hashable]]) -> list[str]:
    """A group for each item. Those that share a tie, even through others, get the first's name."""
    from scipy.cluster.hierarchy import DisjointSet  # Here, so that `--help` stays quick.

    sets = DisjointSet(range(len(names)))
    holders: dict[Hashable, int] = {}
    for item, own in enumerate(ties):
        for tie in (*own, names[item]):
            sets.merge(item, holders.setdefault(tie, item))
    first: dict[int, str] = {}
    return [first.setdefault(sets[item], name) for item, name in enumerate(names)]


def count_groups(examples: Iterable[Example], expected: Callable[[str], str]) -> Counter[str]:
    """In how many groups each label occurs."""
    pairs = {(expected(each.label), each.group) for each in examples}
    return Counter(label for label, _ in sorted(pairs))


def refuse_too_few(examples: Sequence[Example], expected: Callable[[str], str]) -> None:
    counts = count_groups(examples, expected)
    if few := [f"'{label}' has {n}" for label, n in counts.items() if n < MIN_GROUPS]:
        raise FieldearError(
            f"too few recordings to judge a model: each label needs {MIN_GROUPS} separate ones, "
            f"and {', '.join(few)}. Copies, and files of one group or subfolder, count as one. "
            "Add recordings, leave that label out, or train unjudged with --folds 0"
        )


def cautions(examples: Sequence[Example], expected: Callable[[str], str]) -> list[str]:
    """What figures from these examples cannot tell."""
    counts = count_groups(examples, expected)
    notes = [
        f"'{label}' has too few separate recordings to judge: {count}."
        for label, count in counts.items()
        if count < MIN_GROUPS
    ]
    if BACKGROUND not in counts:
        notes.append(f"No recording is '{BACKGROUND}', so false alarms were not measured.")
    elif len(counts) == 1:
        notes.append("Every recording is background, so missed events were not measured.")
    return notes


def make_folds(
    examples: Sequence[Example], expected: Callable[[str], str], count: int, seed: int
) -> list[list[Example]]:
    """Deal whole groups into at most `count` folds, spreading each label as evenly as it goes."""
    members: dict[str, list[Example]] = defaultdict(list)
    for example in examples:
        members[example.group].append(example)
    labels = {group: {expected(each.label) for each in own} for group, own in members.items()}
    totals = count_groups(examples, expected)
    order = sorted(members)
    random.Random(seed).shuffle(order)
    order.sort(key=lambda group: min(totals[label] for label in labels[group]))

    folds: list[list[Example]] = [[] for _ in range(min(count, len(order)))]
    held: list[Counter[str]] = [Counter() for _ in folds]
    for group in order:
        rarest_first = sorted(labels[group], key=lambda label: (totals[label], label))
        loads = [
            ([has[label] for label in rarest_first], len(fold))
            for has, fold in zip(held, folds, strict=True)
        ]
        lightest = loads.index(min(loads))
        folds[lightest] += members[group]
        held[lightest].update(labels[group])
    return folds
