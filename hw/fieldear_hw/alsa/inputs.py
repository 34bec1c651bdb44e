"""Lists sound inputs, and finds the configured one whatever card number it has today."""

import contextlib
import ctypes
import os
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fieldear import SourceError

SOUND_CLASS = Path("/sys/class/sound")
CLOSE_S = 0.5
USB_PORT = r"\d+-\d+(\.\d+)*"
_SAY_NOTHING = ctypes.CFUNCTYPE(None)(lambda: None)
_CARD_SUFFIX = re.compile(r" \((?:plug)?hw:(\d+),\d+\)$")


@dataclass(frozen=True)
class SoundInput:
    index: int
    """PortAudio's number for it, good until PortAudio is closed."""
    name: str
    max_channels: int
    card: int | None = None
    """None for a device that ALSA's configuration defines."""
    usb_port: str | None = None

    @property
    def mixer(self) -> str:
        return self.name if self.card is None else f"hw:{self.card}"

    def __str__(self) -> str:
        return f"'{self.name}'" + (f" on USB port {self.usb_port}" if self.usb_port else "")


@contextlib.contextmanager
def portaudio() -> Iterator[Any]:
    """A PyAudio instance. It sees the devices that were attached, and free, as it opened.

    Its streams are closed with it.
    """
    try:
        import pyaudio
    except ImportError:
        raise SourceError(
            "sound inputs need PyAudio: run `sudo apt install gcc python3-dev portaudio19-dev`, "
            "then `pip install 'fieldear[audio]'`"
        ) from None
    # ALSA would print a line at each overrun. They are counted instead.
    ctypes.CDLL("libasound.so.2").snd_lib_error_set_handler(_SAY_NOTHING)
    with quiet_stderr():
        audio = pyaudio.PyAudio()
    try:
        yield audio
    finally:
        # Closing the stream of a hung device hangs too, and must not hold back the report of it.
        closing = threading.Thread(target=audio.terminate, name="portaudio", daemon=True)
        closing.start()
        closing.join(CLOSE_S)


@contextlib.contextmanager
def quiet_stderr() -> Iterator[None]:
    """PortAudio and JACK print at each probe, which at every retry would fill an SD card."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def sound_inputs(audio: Any, sound_class: Path = SOUND_CLASS) -> list[SoundInput]:
    inputs = []
    for index in range(audio.get_device_count()):
        info = audio.get_device_info_by_index(index)
        if channels := info["maxInputChannels"]:
            suffix = _CARD_SUFFIX.search(info["name"])
            card = int(suffix[1]) if suffix else None
            port = _usb_port(sound_class / f"card{card}") if suffix else None
            inputs.append(SoundInput(index, plain_name(info["name"]), channels, card, port))
    return inputs


def plain_name(name: str) -> str:
    """Without the card number that PortAudio appends, which changes from boot to boot."""
    return _CARD_SUFFIX.sub("", name).strip()


def choose(inputs: Sequence[SoundInput], name: str | None, usb_port: str | None) -> SoundInput:
    """The one input on that port that has this name, or failing that has it within its name."""
    part = (name or "").casefold()
    found = [
        each
        for each in inputs
        if part in each.name.casefold() and usb_port in (None, each.usb_port)
    ]
    found = [each for each in found if each.name.casefold() == part] or found
    if len(found) == 1:
        return found[0]
    wanted = " ".join(filter(None, [name and f"'{name}'", usb_port and f"on USB port {usb_port}"]))
    if found:
        raise SourceError(
            f"the sound input {wanted} could be {' or '.join(map(str, found))}: "
            "give more of its name, or set usb_port"
        )
    raise SourceError(
        f"the sound input {wanted} is not attached, or another program is using it "
        f"(free inputs: {', '.join(map(str, inputs)) or 'none'})"
    )


def _usb_port(card: Path) -> str | None:
    # A USB card's device is an interface, named port:configuration.interface.
    interface = re.fullmatch(rf"({USB_PORT}):\d+\.\d+", (card / "device").resolve().name)
    return interface[1] if interface else None
