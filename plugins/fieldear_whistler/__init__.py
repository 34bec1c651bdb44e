"""Lightning whistlers in VLF radio."""

from fieldear import Detector, hookimpl


@hookimpl
def fieldear_detectors() -> list[type[Detector]]:
    from fieldear_whistler.detector import WhistlerDetector

    return [WhistlerDetector]
