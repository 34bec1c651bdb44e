"""Model files, and the detector that runs one. Loading a model runs no code from it."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self
from weakref import WeakValueDictionary

from pydantic import BaseModel, Field, ValidationError, model_validator

from fieldear.api import settings as base
from fieldear.api.blocks import Array
from fieldear.api.detector import Detector
from fieldear.api.errors import FieldearError
from fieldear.toolkit.files import check_output, write_file

if TYPE_CHECKING:
    import onnx

FORMAT = 1
MAX_BYTES = 256 * 2**20
CARD_KEY = "fieldear"

_sessions: WeakValueDictionary[str, Any] = WeakValueDictionary()
"""Those in use, by their file's hash. A station's children so share what it loaded before them."""


class ModelCard(BaseModel, frozen=True):
    """What a model file says about itself."""

    detector: str
    method: str
    labels: Sequence[str]
    features: Mapping[str, Any]
    """The feature settings that it was trained with."""
    trained_on: Sequence[str]
    extra: Mapping[str, Any] = {}
    """Fitted values that the graph doesn't hold: thresholds, a calibration."""
    format: int = FORMAT


class Model:
    """An ONNX file that says what it is: its `card`, its `path`, and an `id` from its bytes."""

    def __init__(self, path: Path, detector: str, features: Mapping[str, Mapping[str, Any]]):
        """Load a model for `detector`. `features` holds the code's feature settings by method."""
        try:
            if path.stat().st_size > MAX_BYTES:
                raise FieldearError(f"it is over {MAX_BYTES // 2**20} MiB")
            content = path.read_bytes()
            digest = hashlib.sha256(content).hexdigest()
            self._session = _sessions[digest] = _sessions.get(digest) or onnx_session(content)
        except Exception as error:  # onnxruntime's errors share no base class.
            raise FieldearError(f"cannot load the model {path}: {error}") from None
        try:
            metadata = self._session.get_modelmeta().custom_metadata_map
            self.card = ModelCard.model_validate_json(metadata[CARD_KEY])
        except (KeyError, ValidationError):
            raise FieldearError(f"{path} was not made by `fieldear train`") from None
        if problem := _mismatch(self.card, detector, features):
            raise FieldearError(f"cannot use the model {path}: {problem}")
        self.path = path
        self.id = f"{detector}-{digest[:6]}"

    def run(self, **inputs: Array) -> list[Array]:
        """The graph's outputs, in order."""
        return self._session.run(None, inputs)


class ModelDetector(Detector):
    """A detector with one or more methods, each of which runs a model file.

    One rule chooses the model. Without `model`, it is the shipped one of `method`. With it, the
    file brings its own method, and is refused if `method` names another. A station's site model
    is not refused, since the owner's table never named it: it is set aside, with a notice.
    """

    methods: ClassVar[Mapping[str, Mapping[str, Any]]]
    """Each method's feature settings, which a model must match. The first is the default."""
    shipped_in: ClassVar[Path]
    """The folder with `model.onnx` for the default method, and METHOD.onnx for each other."""

    class Settings(base.Settings):
        method: str | None = Field(default=None, json_schema_extra={"remote": True})
        """By default that of `model`, or else the detector's first."""
        model: base.ConfigPath | None = None
        threshold: float | None = Field(default=None, gt=0, lt=1)
        """By default the model's own, or else 0.5."""
        _is_site_model: bool = False

        @model_validator(mode="wrap")
        @classmethod
        def _note_site_model(cls, values: Any, handler: Any) -> Self:
            settings = handler(values)
            if isinstance(values, dict):
                settings._is_site_model = isinstance(values.get("model"), base.SiteModel)
            return settings

    model: Model
    method: str
    threshold: float

    def __init__(self, settings: base.Settings | None = None) -> None:
        super().__init__(settings)
        asked, path = self.settings.method, self.settings.model
        model = Model(path, self.name, self.methods) if path else self.shipped(asked)
        self._set_aside: list[str] = []
        if asked and model.card.method != asked:
            conflict = f"model {path} is for the method '{model.card.method}', not '{asked}'"
            mend = "leave out `method`, or train a model for it"
            if not self.settings._is_site_model:
                raise FieldearError(f"the {conflict}: {mend}")
            self._set_aside = [f"the site {conflict}, so the shipped model is in use: {mend}"]
            model = self.shipped(asked)
        self.use(model)
        self.threshold = self.settings.threshold or model.card.extra.get("threshold", 0.5)

    @classmethod
    def shipped(cls, method: str | None = None) -> Model:
        """The model that comes with the detector, for this method or the default one."""
        default = next(iter(cls.methods))
        if method and method not in cls.methods:
            raise FieldearError(f"unknown method '{method}': {base.suggest(method, cls.methods)}")
        name = "model" if method in (None, default) else method
        return Model(cls.shipped_in / f"{name}.onnx", cls.name, cls.methods)

    def use(self, model: Model) -> None:
        """Change to this model. `method` and `model_id` follow it."""
        self.model, self.method, self.model_id = model, model.card.method, model.id

    def notices(self) -> list[str]:
        """A subclass adds its own to these."""
        return list(self._set_aside)


def onnx_session(content: bytes, weights: Mapping[str, bytes] | None = None) -> Any:
    """An onnxruntime session on one thread. The model can load no operator and no other file.

    If its weights were saved apart, `weights` has the content of those files by their names.
    """
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 4  # Its errors are raised as well.
    # Or it would look for weights in the current folder.
    folder_key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(folder_key, os.devnull)
    if weights:
        sizes = [len(each) for each in weights.values()]
        options.add_external_initializers_from_files_in_memory(
            [*weights], [*weights.values()], sizes
        )
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    session.disable_fallback()
    session._model_bytes = None  # It would keep the whole file, only to fall back on it.
    return session


def save_model(graph: "onnx.ModelProto", card: ModelCard, path: Path) -> None:
    """Write the file in one step, so that a station never sees half of it."""
    del graph.metadata_props[:]
    graph.metadata_props.add(key=CARD_KEY, value=card.model_dump_json())
    check_output(path, is_model)
    write_file(path, graph.SerializeToString())


def is_model(path: Path) -> bool:
    """Whether a new model may replace this file: it is named as one, or holds a model's card."""
    if path.suffix.lower() == ".onnx":
        return True
    return path.stat().st_size <= MAX_BYTES and b'"trained_on":' in path.read_bytes()


def _mismatch(card: ModelCard, detector: str, features: Mapping[str, Mapping[str, Any]]) -> str:
    if card.format > FORMAT:
        return "it was made by a newer fieldear; upgrade this one"
    if card.detector != detector:
        return f"it is for the {card.detector} detector, not {detector}"
    if card.method not in features:
        return f"it is for the method '{card.method}', not {' or '.join(map(repr, features))}"
    ours = json.loads(json.dumps(dict(features[card.method])))
    keys = sorted(key for key in {*ours, *card.features} if ours.get(key) != card.features.get(key))
    return f"its features differ from the code's in {', '.join(keys)}; retrain it" if keys else ""
