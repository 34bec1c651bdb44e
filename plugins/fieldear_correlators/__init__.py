"""The hub's own correlators, and a simulated network to try them on (docs/hub.md)."""

from fieldear import Correlator, Source, hookimpl


@hookimpl
def fieldear_correlators() -> list[type[Correlator]]:
    from fieldear_correlators.coincidence import SameHail, SameWhistler
    from fieldear_correlators.locator import Locator

    return [Locator, SameHail, SameWhistler]


@hookimpl
def fieldear_sources() -> list[type[Source]]:
    from fieldear_correlators.simulate import SimulatedArray

    return [SimulatedArray]
