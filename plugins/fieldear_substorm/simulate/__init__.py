"""Simulated nights, as a satellite or an all-sky camera would record them."""

from fieldear_substorm.simulate.activity import Brightening
from fieldear_substorm.simulate.nights import Night, demo, simulate_clip, simulate_night

__all__ = ["Brightening", "Night", "demo", "simulate_clip", "simulate_night"]
