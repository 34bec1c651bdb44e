import os
import signal

import pytest

from bangs import bang_file
from fieldear.store import Store
from fieldear.store.counters import read_counters
from fieldear.toolkit.station import station_health
from fieldear_hw.testing import wait_until

PLUGIN = """
import ctypes, os, sys, time
from fieldear import Detection, Detector, hookimpl
{on_import}
hoard = []

class Odd(Detector):
    name = "{name}"
    window_s = 0.1
    merge_gap_s = None

    def detect(self, window):
        {on_window}
        return [Detection("{label}", 1)] if abs(window.samples).max() > 0.5 else []

@hookimpl
def fieldear_detectors():
    return [Odd]
"""
IN_DETECT = {
    "raises": ("1 / 0", "ZeroDivisionError"),
    "hangs": ("time.sleep(1000)", "hung"),
    "segfaults": ("ctypes.string_at(0)", "SIGSEGV"),
    "exits": ("os._exit(3)", "status 3"),
    "leaks": ("hoard.append(b'x' * 20_000_000)", "memory_limit_mb"),
    "nan": ("return [Detection('x', 1, {'x': float('nan')})]", "NaN"),
    "huge": ("return [Detection('x', 1, {'x': 'x' * 10**7})]", "the limit is"),
}
ON_IMPORT = {
    "misses": ("import no_such_module", "no_such_module"),
    "typo": ("def (", "SyntaxError"),
    "stalls": ("time.sleep(1000)", "import has not finished"),
    "quits": ("sys.exit(1)", "SystemExit"),
    "dies": ("os._exit(1)", "status 1"),
}


def plugin(name="odd", on_import="", on_window="pass", label="odd"):
    return PLUGIN.format(name=name, on_import=on_import, on_window=on_window, label=label)


def labels(station):
    return {event["label"] for event in station.events()}


def problems(station):
    return " ".join((station_health(station.config_path) or {}).get("problems", ()))


def test_each_failing_plugin_is_reported_and_the_others_miss_nothing(start_station, tmp_path):
    source = bang_file(tmp_path / "a.wav", range(60), 60, speed=10)
    files = {f"{name}.py": plugin(name, on_window=code) for name, (code, _) in IN_DETECT.items()}
    files |= {f"{name}.py": plugin(name, on_import=code) for name, (code, _) in ON_IMPORT.items()}
    tables = {name: {"hang_s": 2, "memory_limit_mb": 200} for name in [*IN_DETECT, *ON_IMPORT]}
    station = start_station(source, {"bang": {}, **tables}, files)
    assert station.process.wait(120) == 0
    assert sum(event["detector"] == "bang" for event in station.events()) == 60
    for name, (_, reason) in (IN_DETECT | ON_IMPORT).items():
        assert any(name in line and reason in line for line in station.log.splitlines()), name


def test_a_crashed_detector_is_restarted_and_then_well(start_station, steady_bangs, tmp_path):
    flag = tmp_path / "crash"
    flag.touch()
    code = plugin(on_window=f"os.path.exists({str(flag)!r}) and os.abort()")
    station = start_station(steady_bangs, ["odd"], {"odd.py": code})
    status = station.wait_for_status(lambda now: now["detectors"]["odd"]["restarts"] >= 2)
    assert "SIGABRT" in status["detectors"]["odd"]["last_failure"]
    assert station.cli("status").returncode == 1
    flag.unlink()
    station.wait_for_status(lambda now: now["ok"] and now["detectors"]["odd"]["events"])
    assert station.cli("status").returncode == 0


def test_a_file_waits_for_a_slow_detector_and_drops_nothing(start_station, tmp_path):
    source = bang_file(tmp_path / "a.wav", range(60), 60)
    station = start_station(source, ["odd"], {"odd.py": plugin(on_window="time.sleep(0.004)")})
    assert station.process.wait(120) == 0
    assert len(station.events()) == 60


FLOOD = """
import itertools, time
import numpy as np
from fieldear import Block, Source, hookimpl

class Flood(Source):
    name = "flood"

    def blocks(self):
        noise = np.random.default_rng(0).normal(0, 0.01, (32, 8000))
        for second in itertools.count():
            yield Block(noise, 1.7e9 + second, 8000)
            time.sleep(0.05)

@hookimpl
def fieldear_sources():
    return [Flood]
"""


def test_a_source_may_count_with_numpys_numbers(start_station):
    counting = FLOOD.replace("noise = ", "self.context.count('runs', np.int64(2)); noise = ")
    station = start_station({"type": "flood"}, ["bang"], {"flood.py": counting})
    station.wait_for_status(lambda now: now["sources"]["sensor"]["counts"].get("runs") == 2, 10)
    assert station.stop() == 0
    with Store.existing(station.data_dir) as store:
        assert read_counters(store.db)["sources.sensor", "runs", False] == 2


def test_a_live_source_drops_for_a_slow_detector_alone_and_says_so_until_it_has_caught_up(
    start_station,
):
    dawdle = "os.path.exists(os.path.dirname(__file__) + '/fast') or time.sleep(0.2)"
    files = {"flood.py": FLOOD, "odd.py": plugin(on_window=dawdle)}
    station = start_station({"type": "flood"}, ["odd", "bang"], files)
    status = station.wait_for_status(lambda now: now["detectors"]["odd"]["dropped_blocks"])
    assert "does not keep up" in status["detectors"]["odd"]["problem"]
    assert status["detectors"]["bang"]["dropped_blocks"] == 0
    (station.plugins_dir / "fast").touch()
    dropped = station.wait_for_status(lambda now: now["ok"], 30)["detectors"]["odd"][
        "dropped_blocks"
    ]
    assert station.stop() == 0
    assert station.status()["losses"]["detectors.odd"]["dropped_blocks"] >= dropped
    assert "blocks are dropped" in station.log


def test_an_edit_to_a_helper_beside_a_plugin_takes_effect(start_station, live_bangs):
    code = plugin(on_import="import _shared", label="x").replace('"x"', "_shared.LABEL")
    station = start_station(
        live_bangs, ["odd", "bang"], {"odd.py": code, "_shared.py": "LABEL = 'a'"}
    )
    wait_until(lambda: "a" in labels(station), every_s=1)
    (station.plugins_dir / "_shared.py").write_text("LABEL = 'b'")
    wait_until(lambda: "b" in labels(station), every_s=1)

    (station.plugins_dir / "_shared.py").write_text("def (")
    wait_until(lambda: "SyntaxError" in problems(station))
    os.kill(station.status()["detectors"]["odd"]["pid"], signal.SIGKILL)
    station.wait_for_status(
        lambda now: (odd := now["detectors"]["odd"])["restarts"] and not odd["problem"]
    )


def test_plugin_files_take_effect_with_no_restart(start_station, steady_bangs):
    station = start_station(steady_bangs, ["bang", "odd"])
    file = station.plugins_dir / "odd.py"
    wait_until(lambda: "no detector is called 'odd'" in problems(station))
    file.write_text(plugin(label="first"))
    wait_until(lambda: "first" in labels(station), every_s=1)
    file.write_text(plugin(label="again"))
    wait_until(lambda: "again" in labels(station), every_s=1)

    file.write_text("def (")
    wait_until(lambda: "SyntaxError" in problems(station))
    before = station_health(station.config_path)["detectors"]["odd"]["events"]
    station.wait_for_status(lambda now: now["detectors"]["odd"]["events"] > before)

    file.unlink()
    status = station.wait_for_status(lambda now: now["detectors"]["odd"]["pid"] is None)
    assert status["detectors"]["bang"]["restarts"] == 0


def test_sighup_adopts_a_good_configuration_and_keeps_the_old_for_a_bad_one(
    start_station, steady_bangs
):
    station = start_station(steady_bangs)
    first = station.wait_for_status(lambda now: now["detectors"]["bang"]["events"])
    good = station.config_path.read_text() + '\n[detectors.storm]\nsource = "sensor"\n'

    def reload(text):
        station.config_path.write_text(text)
        station.process.send_signal(signal.SIGHUP)

    reload(good + "colour = 1\n")
    wait_until(lambda: "unknown key 'detectors.storm.colour'" in problems(station))
    reload(good + "[mqt]\n")
    wait_until(lambda: "did you mean 'mqtt'" in problems(station))
    assert list(station.status()["detectors"]) == ["bang"]
    reload(good)
    status = station.wait_for_status(lambda now: now["detectors"]["storm"]["events"])
    assert status["ok"]
    assert status["detectors"]["bang"]["pid"] == first["detectors"]["bang"]["pid"]


def test_the_supervisor_never_imports_a_plugin_file(start_station, tmp_path):
    log = tmp_path / "importers"
    code = plugin(on_import=f"open({str(log)!r}, 'a').write(f'{{os.getpid()}} ')")
    station = start_station(bang_file(tmp_path / "a.wav", [1], 2), ["odd"], {"odd.py": code})
    assert station.process.wait(60) == 0
    assert log.read_text().split()
    assert str(station.process.pid) not in log.read_text().split()


@pytest.mark.parametrize(
    ("detectors", "rate_hz", "message"),
    [
        ({"bangs": {}}, 8_000, "did you mean 'bang'"),
        ({"bang": {"loudness": 1}}, 8_000, "unknown key 'detectors.bang.loudness'"),
        ({"bang": {"cooldown": 1}}, 8_000, "did you mean 'cooldown_s'"),
        ({"bang": {}}, 4_000, "4000 Hz is too low"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(start_station, tmp_path, detectors, rate_hz, message):
    station = start_station(bang_file(tmp_path / "a.wav", [], 1, rate_hz=rate_hz), detectors)
    assert station.process.wait(60) == 2
    assert message in station.log
    assert "Traceback" not in station.log
