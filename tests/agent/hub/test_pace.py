"""The size of a clip's pieces, on simulated links."""

import numpy as np
import pytest

from fieldear.delivery.requests import PIECE_BYTES
from fieldear.hub.conversations import CLIP_PIECE_S, Pace


def on_the_wire_s(size, bits_per_s):
    return 8 * (size * 4 / 3 + 300) / bits_per_s


def sizes(pace, bits_per_s, delay_s=0.05, jitter_s=0.0):
    for late_s in np.random.default_rng(0).exponential(jitter_s, 200):
        yield pace.size
        pace.arrived(delay_s + late_s + on_the_wire_s(pace.size, bits_per_s))


@pytest.mark.parametrize("bits_per_s", [64e3, 128e3, 256e3, 1e6])
def test_no_piece_holds_the_link_for_a_quarter_of_a_second(bits_per_s):
    assert on_the_wire_s(max(sizes(Pace(CLIP_PIECE_S), bits_per_s)), bits_per_s) < 0.25


@pytest.mark.parametrize(("delay_s", "jitter_s"), [(0.05, 0), (1.5, 0), (0.1, 0.08)])
def test_a_fast_link_gets_the_largest_pieces_however_far_or_uneven(delay_s, jitter_s):
    assert np.median(list(sizes(Pace(CLIP_PIECE_S), 1e7, delay_s, jitter_s))) == PIECE_BYTES[1]


def test_pieces_shrink_when_the_link_slows_down():
    pace = Pace(CLIP_PIECE_S)
    assert list(sizes(pace, 1e7))[-1] == PIECE_BYTES[1]
    assert list(sizes(pace, 64e3))[-1] == PIECE_BYTES[0]
