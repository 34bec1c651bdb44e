"""A physical simulator of what a VLF receiver hears, on the ground or in orbit."""

from fieldear_whistler.simulate.scenes import Scene, demo, random_scene
from fieldear_whistler.simulate.whistlers import Whistler

__all__ = ["Scene", "Whistler", "demo", "random_scene"]
