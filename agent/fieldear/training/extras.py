"""Training needs packages that a station does not. Say which, when one is missing."""

import contextlib
import importlib.util
from collections.abc import Iterator

from fieldear.api.detector import Detector
from fieldear.api.errors import FieldearError
from fieldear.training.trainer import Job, Trainer

EXTRAS = {"onnx": "train", "skl2onnx": "train", "sklearn": "train", "torch": "train-torch"}


class MissingPackageError(FieldearError):
    def __init__(self, module: str) -> None:
        self.module = module
        mend = f"pip install 'fieldear[{EXTRAS[module]}]'" if module in EXTRAS else "install it"
        super().__init__(f"this needs the Python module {module}, which is missing: {mend}")


@contextlib.contextmanager
def explained_imports() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        module = error.name or ""
        package = module.partition(".")[0]
        raise MissingPackageError(package if package in EXTRAS else module) from error


def make_trainer(detector: type[Detector], job: Job) -> Trainer:
    detector.Settings.parse(job.settings)
    with explained_imports():
        return detector.trainer()(detector, job)


def require_torch_if_needed(trainer: Trainer) -> None:
    """Before the work, rather than after the features have been computed."""
    if trainer.needs_torch and not importlib.util.find_spec("torch"):
        raise MissingPackageError("torch")
