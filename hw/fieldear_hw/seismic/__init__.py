"""miniSEED and SAC files, with the StationXML that describes them."""

from fieldear import Reader, hookimpl
from fieldear_hw.seismic.reader import SeismicReader


@hookimpl
def fieldear_readers() -> list[type[Reader]]:
    return [SeismicReader]
