"""Auroral substorm onsets in image sequences. README.md is the manual and the model card."""

from fieldear import Detector, hookimpl
from fieldear_substorm.detector import SubstormDetector


@hookimpl
def fieldear_detectors() -> list[type[Detector]]:
    return [SubstormDetector]
