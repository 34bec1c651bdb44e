from dataclasses import replace

import numpy as np
import pytest

import blasts
from blasts import CENTRE, ORIGIN, heard, in_order, miss, ring, sighting
from fieldear_correlators.locator import Locator

ARRAYS = ring([10, 130, 250])


def locate(sightings, **settings):
    return Locator(Locator.Settings(**settings)).correlate(in_order(sightings))


@pytest.mark.parametrize("centre", [CENTRE, (-17.0, 179.95), (78.0, 15.0)])
@pytest.mark.parametrize("bearings", [(10, 130, 250), (0, 90), (0, 180), (20, 50, 80, 110)])
def test_in_still_air_the_place_and_time_are_exact(centre, bearings):
    (source,) = locate(heard(centre, ring(bearings, centre=centre)))
    assert miss(source.details, centre)[0] < 0.4
    assert source.start == pytest.approx(ORIGIN, abs=1.5)
    assert (source.label, source.details["arrays"]) == ("explosion", len(bearings))


@pytest.mark.parametrize("count", [2, 3])
def test_the_ellipse_holds_the_source_nine_times_in_ten(count):
    rng = np.random.default_rng(count)
    found = [locate(blasts.trial(rng, count)) for _ in range(200)]
    misses = [miss(sources[0].details, CENTRE) for sources in found if sources]
    assert len(misses) >= 190
    assert 0.85 <= sum(inside for _, inside in misses) / 200 <= 0.95
    assert np.median([km for km, _ in misses]) < 2


def test_a_far_source_is_timed_by_its_slower_path_through_the_stratosphere():
    arrays = ring([0, 120, 240], km=250)
    slow = [
        replace(each, start=ORIGIN + (each.start - ORIGIN) * 335 / 297)
        for each in heard(CENTRE, arrays)
    ]
    (source,) = locate(slow)
    assert source.start == pytest.approx(ORIGIN, abs=15)


def test_overlapping_blasts_are_told_apart_among_stray_arrivals():
    other, rng = blasts.beside(CENTRE, 14, -9), np.random.default_rng(1)
    strays = blasts.clutter(ARRAYS, rng, per_hour=40, hours=0.1)
    first, second = sorted(
        locate([*heard(CENTRE, ARRAYS), *heard(other, ARRAYS, origin=ORIGIN + 20), *strays]),
        key=lambda each: each.start,
    )
    assert miss(first.details, CENTRE)[0] < 0.5
    assert miss(second.details, other)[0] < 0.5


def test_an_array_that_disagrees_is_left_out():
    *good, bad = heard(CENTRE, ring([0, 90, 180, 270]))
    (source,) = locate([*good, replace(bad, start=bad.start + 60)])
    assert set(source.sightings) == set(good)


def turned(each, by_deg):
    return sighting(each.position, each.start, each.details["back_azimuth_deg"] + by_deg)


UNRELATED = {
    "too late": lambda a, b: [a, replace(b, start=b.start + 60)],
    "looking away": lambda a, b: [turned(a, 180), turned(b, 180)],
    "one array": lambda a, b: [a, turned(a, 1)],
    "other labels": lambda a, b: [a, replace(b, label="lightning")],
    "both unknown": lambda a, b: [replace(a, label="unknown"), replace(b, label="unknown")],
    "earthquakes": lambda a, b: [replace(a, label="earthquake"), replace(b, label="earthquake")],
    "no position": lambda a, b: [a, replace(b, position=None)],
    "no bearing": lambda a, b: [a, replace(b, details={"back_azimuth_deg": None})],
    "a bearing in words": lambda a, b: [a, replace(b, details={"back_azimuth_deg": "north"})],
    "through the ground": lambda a, b: [
        a,
        replace(b, details={**b.details, "trace_velocity_m_s": 3_000}),
    ],
}


@pytest.mark.parametrize("spoil", UNRELATED.values(), ids=UNRELATED)
def test_unrelated_arrivals_make_no_source(spoil):
    pair = heard(CENTRE, ARRAYS[:2])
    assert locate(pair)
    assert locate(spoil(*pair)) == []


def test_arrays_that_look_the_same_way_give_no_place():
    assert locate(heard(CENTRE, [*ring([0], km=60), *ring([1], km=70)])) == []


def test_a_day_of_frequent_stray_arrivals_makes_no_source():
    assert locate(blasts.clutter(ARRAYS, np.random.default_rng(0), per_hour=6, hours=24)) == []


def test_min_arrays_rules_out_pairs():
    assert locate(heard(CENTRE, ARRAYS[:2]), min_arrays=3) == []
