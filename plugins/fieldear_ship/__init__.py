"""Vessels on a hydrophone. README.md is the manual and the model card."""

from fieldear import Detector, hookimpl


@hookimpl
def fieldear_detectors() -> list[type[Detector]]:
    from fieldear_ship.detector import ShipDetector

    return [ShipDetector]
