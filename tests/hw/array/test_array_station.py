"""A real station, whose array is made of a Boom over UDP and a vt stream over TCP."""

import numpy as np

from fieldear import Block
from pulse import Pulse


def test_elements_that_are_absent_stalled_or_constant_are_reported_and_come_back(
    virtual_boom, virtual_vt, run_station
):
    north, east, west = virtual_boom(), virtual_boom(), virtual_vt(100)
    west.play([Block(np.zeros(10), 0, 100, unit="Pa")]).result()
    north.unplug()
    array = {"type": "array", "elements": ["north", "east", "west"], "wait_s": 2}
    array["positions"] = {"east": [39.4, -110.7]}
    sources = {"north": north, "east": east, "west": west}
    station = run_station(array, Pulse, config={"sources": sources}, wait=False)

    def wait_for(**words):
        """Until each source's problem has these words, or with None, until it is well."""

        def met(status):
            parts = [(status["sources"][name], word) for name, word in words.items()]
            return all(
                word in (part["problem"] or "") if word else part["state"] == "ok"
                for part, word in parts
            )

        return station.wait_for_status(met)["sources"]

    wait_for(north="nothing arrives", sensor="element north", east=None, west=None)
    east.play([Block(np.hanning(20), 0, 100, unit="Pa")])
    details = station.subscriber.wait_for_event()["details"]
    assert (details["loud"], details["positions"]) == (["east"], {"east": [39.4, -110.7]})

    north.plug()
    east.stall()
    west.flatline()
    wait_for(north=None, west="constant", sensor="element east")
    wait_for(east="nothing arrives")
    east.recover()
    west.recover()
    details = wait_for(north=None, east=None, west=None, sensor=None)["sensor"]["details"]
    assert details["elements_working"] == 3
    assert details["alignment_ms"] < 1


def test_an_array_of_recordings_ends_with_them(run_station, tmp_path):
    sources = {}
    for name, at in [("a", 7_000), ("b", 7_003)]:
        samples = np.where(np.arange(8_000) == at, 900, 0)
        rows = (f"{1_700_000_000 + n / 100:.2f},{value}\n" for n, value in enumerate(samples))
        (tmp_path / f"{name}.csv").write_text("time,p\n" + "".join(rows))
        sources[name] = {"type": "file", "path": str(tmp_path / f"{name}.csv"), "speed": 0}
    array = {"type": "array", "elements": ["a", "b"]}
    station = run_station(array, Pulse, config={"sources": sources}, broker=None, wait=False)
    assert station.process.wait(60) == 0
    assert [event["details"]["at"] for event in station.events()] == [[0, 3]]
