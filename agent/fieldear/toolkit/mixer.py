"""The capture controls of an ALSA card, through `amixer`. Levels compare only while they hold.

`card` is an ALSA control device, such as `hw:1` or `hw:CARD=Device`.
"""

import re
import subprocess
from dataclasses import dataclass

from fieldear.api.errors import FieldearError

TIMEOUT_S = 3
AUTOMATIC_GAIN = re.compile(r"\b(Auto(matic)? (Gain|Level)|AGC|ALC)\b", re.IGNORECASE)
CAPTURE = re.compile(r"\b(Capture|Boost|Gain|Input|Mic|ADC\w*|PGA\w*|AGC|ALC)\b", re.IGNORECASE)

_CONTROL = re.compile(
    r"^numid=(?P<number>\d+),iface=MIXER,name='(?P<name>.*)'(?:,index=(?P<index>\d+))?.*\n"
    r"\s+; type=(?P<type>\w+),access=(?P<access>\S\S).*\n"
    r"(?P<items>(?:\s+; Item .*\n)*)"
    r"\s+: values=(?P<values>.*)",
    re.MULTILINE,
)


class MixerError(FieldearError):
    """The card has no mixer that can be used."""


@dataclass(frozen=True)
class _Control:
    number: str
    name: str
    value: str
    off: str | None
    """The value that switches it off, if it is a switch or a choice that has one."""


def capture_controls(card: str) -> dict[str, str]:
    """Each control that bears on what is recorded: `{"Mic Capture Volume": "12,12", ...}`."""
    return {control.name: control.value for control in _controls(card)}


def automatic_gain_off(card: str) -> list[str]:
    """Switch off every automatic gain control, and return the names of those that were on."""
    switched = []
    for control in _controls(card):
        is_on = set(control.value.split(",")) != {control.off}
        if AUTOMATIC_GAIN.search(control.name) and control.off and is_on:
            _amixer(card, "cset", f"numid={control.number}", control.off)
            switched.append(control.name)
    return switched


def _controls(card: str) -> list[_Control]:
    controls = []
    for found in _CONTROL.finditer(_amixer(card, "contents")):
        name, value = found["name"], found["values"].strip()
        wanted = CAPTURE.search(name) or AUTOMATIC_GAIN.search(name)
        # What can't be written is a meter or a jack sensor, not a setting.
        if not wanted or "Playback" in name or found["access"] != "rw":
            continue
        items = dict(re.findall(r"Item #(\d+) '(.*)'", found["items"]))
        value = ",".join(items.get(each, each) for each in value.split(","))
        choices = ["off"] if found["type"] == "BOOLEAN" else items.values()
        off = next((each for each in choices if each.lower() in ("off", "disabled")), None)
        name += f" {found['index']}" if found["index"] else ""
        controls.append(_Control(found["number"], name, value, off))
    return controls


def _amixer(card: str, *arguments: str) -> str:
    command = ["amixer", f"--device={card}", *arguments]
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=TIMEOUT_S)
    except FileNotFoundError:
        raise MixerError("amixer is missing: install alsa-utils") from None
    except subprocess.TimeoutExpired:
        raise MixerError(f"the mixer of {card} does not answer") from None
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise MixerError(f"the mixer of {card} cannot be used: {reason}")
    return done.stdout
