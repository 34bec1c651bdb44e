"""The configuration file. A plugin's own keys are checked by that plugin, in a child process."""

import ipaddress
import os
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    SecretStr,
    model_validator,
)

from fieldear.api.errors import FieldearError
from fieldear.api.settings import ConfigPath, Settings, suggest

DEFAULT_PATH = Path("/etc/fieldear/fieldear.toml")
DEFAULT_PAGE_PORT = 8420
MAX_BYTES = 2**20


def checked_name(name: str) -> str:
    """Names become parts of topics and paths, so they hold nothing with a meaning there."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise ValueError("a name is 1 to 64 letters, digits, '_', '-' and '.', as in 'hill-top'")
    return name


Name = Annotated[str, AfterValidator(checked_name)]
Port = Annotated[int, Field(ge=1, le=65_535)]


class StationConfig(Settings):
    id: Name
    data_dir: ConfigPath = Field(default=Path("state"), validate_default=True)
    plugins_dir: ConfigPath | None = None
    public_url: str | None = Field(default=None, pattern=r"^https?://\S+$")
    health_interval_s: float = Field(default=300, ge=1)


class StorageConfig(Settings):
    quota_mb: PositiveFloat = 2_000
    keep_clips_days: PositiveFloat | None = None
    keep_events_days: PositiveFloat | None = None


class WithPassword(Settings):
    """A table that takes a password in any one of four ways."""

    password: SecretStr | None = None
    password_file: ConfigPath | None = None
    password_env: str | None = None
    password_credential: Name | None = None

    @model_validator(mode="after")
    def _one_password(self) -> Self:
        ways = self.password, self.password_file, self.password_env, self.password_credential
        if sum(way is not None for way in ways) > 1:
            raise ValueError("give the password in one way only")
        return self

    @property
    def has_password(self) -> bool:
        return any((self.password, self.password_file, self.password_env, self.password_credential))

    def read_password(self) -> str | None:
        if self.password_env:
            return _environment(self.password_env, "password_env")
        file = self.password_file
        if self.password_credential:
            folder = _environment("CREDENTIALS_DIRECTORY", "password_credential")
            file = Path(folder) / self.password_credential
        if file is None:
            return self.password.get_secret_value() if self.password else None
        try:
            return file.read_text(encoding="utf-8-sig").rstrip("\r\n")
        except (OSError, UnicodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise FieldearError(f"cannot read the password in {file}: {reason}") from None


def _environment(variable: str, key: str) -> str:
    if variable not in os.environ:
        raise FieldearError(f"{key} needs the environment variable {variable}, which is not set")
    return os.environ[variable]


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, int) else value


class MqttConfig(WithPassword):
    host: str = Field(default="127.0.0.1", pattern=r"^[^\s/@]+$")
    port: Port | None = None
    protocol: Annotated[Literal["5", "3.1.1"], BeforeValidator(_as_text)] = "5"
    keepalive_s: int = Field(default=60, ge=5, le=65_535)
    username: str | None = None
    tls: bool | None = None
    ca_file: ConfigPath | None = None
    cert_file: ConfigPath | None = None
    key_file: ConfigPath | None = None
    home_assistant: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs a cert_file")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise ValueError("certificates are given, but tls is false")
        return self

    @property
    def uses_tls(self) -> bool:
        """Unless it is said outright, a certificate or the TLS port means TLS."""
        implied = bool(self.ca_file or self.cert_file or self.port == 8883)
        return implied if self.tls is None else self.tls

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or (8883 if self.uses_tls else 1883)


class PageConfig(WithPassword):
    enabled: bool = True
    host: str = "127.0.0.1"
    port: Port | None = None
    """By default DEFAULT_PAGE_PORT, or any free one if that is taken."""

    @model_validator(mode="after")
    def _guarded(self) -> Self:
        if self.enabled and not self.is_loopback and not self.has_password:
            raise ValueError("a page that other machines can reach needs a password")
        return self

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


class PluginTable(Settings):
    """A table whose other keys are the plugin's settings."""

    model_config = ConfigDict(extra="allow")

    memory_limit_mb: PositiveFloat | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class SourceTable(PluginTable):
    type: str


class NotifierTable(PluginTable):
    type: str
    detectors: list[str] | None = None


class DetectorTable(PluginTable):
    source: str
    plugin: str | None = None
    min_confidence: float = Field(default=0, ge=0, le=1)
    min_duration_s: NonNegativeFloat = 0
    cooldown_s: NonNegativeFloat = 0
    hang_s: PositiveFloat = 10


class Config(Settings):
    station: StationConfig
    storage: StorageConfig = StorageConfig()
    mqtt: MqttConfig | None = None
    page: PageConfig = PageConfig()
    sources: dict[Name, SourceTable] = Field(default_factory=dict)
    detectors: dict[Name, DetectorTable] = Field(default_factory=dict)
    notifiers: dict[Name, NotifierTable] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _references_hold(self) -> Self:
        for name, detector in self.detectors.items():
            if detector.source not in self.sources:
                hint = suggest(detector.source, self.sources)
                raise ValueError(
                    f"detectors.{name}: no source is called '{detector.source}': {hint}"
                )
        if self.station.public_url and self.page.enabled and not self.page.has_password:
            raise ValueError("a page with a station.public_url needs a password in [page]")
        for name, notifier in self.notifiers.items():
            for wanted in set(notifier.detectors or ()) - set(self.detectors):
                hint = suggest(wanted, self.detectors)
                raise ValueError(f"notifiers.{name}: no detector is called '{wanted}': {hint}")
        return self

    def plugin_of(self, detector: str) -> str:
        return self.detectors[detector].plugin or detector

    def model_path(self, detector: str) -> Path:
        """Where a model that was fitted on site lies. A `model` key takes precedence."""
        return self.station.data_dir / "models" / f"{detector}.onnx"


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise FieldearError(f"{path} is over 1 MiB, so it is not a configuration")
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise FieldearError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise FieldearError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FieldearError(f"{path} is not valid TOML: {error}{_culprit(text, error)}") from None


def _culprit(text: str, error: Exception) -> str:
    """A pasted curly quote or no-break space looks right, so name it."""
    if place := re.search(r"line (\d+), column (\d+)", str(error)):
        char = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not char.isascii():
            return f": retype the {unicodedata.name(char, 'odd character').lower()} there"
    return ""


def load_config(path: Path) -> Config:
    values = read_toml(path)
    try:
        return Config.parse(values, path.absolute().parent)
    except FieldearError as error:
        raise FieldearError(f"{path}: {error}") from None


def load_data_dir(path: Path) -> Path:
    """Only `[station]` must be right, so that `status` can tell of a rejected reload."""
    try:
        station = StationConfig.parse(read_toml(path)["station"], path.absolute().parent)
    except (FieldearError, KeyError, TypeError, ValueError):
        station = load_config(path).station
    return station.data_dir
