"""An array of recordings knows its replay, whichever of its inputs is read faster."""

import numpy as np
import pytest

from fieldear import Block
from fieldear.station.clips import Kept
from fieldear.station.inbox import Begin, Delivery, Mark
from fieldear.station.sources.joining import JOINED, Joining
from fieldear.store.cursors import Position

FORGET = Mark("array", JOINED, None)


def before_the_first_block(files, position):
    """`files` are those that each input has given by then. Only `position` has been stored."""
    joining = Joining("array", lambda source, item: position if item == JOINED else Position())
    for source, numbers in files.items():
        for n in numbers:
            block = Block(np.zeros(100), n, 100)
            joining.take(Begin(source, f"{n}.wav", whole=True))
            joining.take(Delivery(source, block, Kept(block), 0, False, 0, False, True))
    return list(joining.before_block())


def position_after(files):
    *_, noted = before_the_first_block(files, Position())
    return Position(until=0.9, **noted.changes)


@pytest.mark.parametrize("ahead", ["north", "south"])
def test_the_same_files_are_a_replay(ahead):
    position = position_after({"north": [0], "south": [0, 1, 2]})
    again = {"north": [0], "south": [0]} | {ahead: [0, 1, 2]}
    assert FORGET not in before_the_first_block(again, position)


def test_other_files_are_none_even_if_they_are_older():
    position = position_after({"north": [5], "south": [5, 6]})
    assert FORGET in before_the_first_block({"north": [0, 1], "south": [0]}, position)
