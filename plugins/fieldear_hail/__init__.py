"""Hail, told from rain by its single impacts. README.md is the manual and the model card."""

from fieldear import Detector, hookimpl


@hookimpl
def fieldear_detectors() -> list[type[Detector]]:
    from fieldear_hail.detector import Hail

    return [Hail]
