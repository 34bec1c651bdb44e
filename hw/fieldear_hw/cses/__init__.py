"""Level-2 search-coil files of the CSES satellites."""

from fieldear import Reader, hookimpl
from fieldear_hw.cses.reader import CsesReader


@hookimpl
def fieldear_readers() -> list[type[Reader]]:
    return [CsesReader]
