"""Infrasound arrays: when something arrived, from where, and what it was."""

from fieldear import Detector, hookimpl


@hookimpl
def fieldear_detectors() -> list[type[Detector]]:
    from fieldear_infrasound.detector import InfrasoundDetector

    return [InfrasoundDetector]
