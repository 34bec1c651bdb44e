"""Simulated hardware, and the commands `simulate` and `devices`."""

from collections.abc import Callable

from fieldear import hookimpl


@hookimpl
def fieldear_commands() -> list[Callable[..., None]]:
    from fieldear_hw.virtual.devices_command import devices
    from fieldear_hw.virtual.simulate_command import simulate

    return [devices, simulate]
