"""What a quiet station costs, live: processor, memory, writes to its card and traffic under TLS.

The sensors are virtual devices in this process, read through the real drivers, so their own cost
is left out. Usage: python benchmarks/budget.py [all | hail] [--seconds 600]
"""

import argparse
import contextlib
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests/rigs"))
from fieldear.toolkit.broker import free_port
from fieldear_hw.testing.station import RunningStation
from fieldear_hw.virtual.network import VirtualVt
from fieldear_hw.virtual.serial import VirtualSerial
from fieldear_hw.virtual.soundcard import VirtualSoundCard
from links import ConfiguredMosquitto, Proxy, make_certificates, tls_listener

WARM_UP_S = 75
"""Until the last minute, which a station keeps, is full."""
FRAME_EVERY_S = 30
PACKET_BYTES = 2 * 52
"""The IP and TCP headers of a segment and of its acknowledgement."""
DAY_S = 86_400
GEOMETRY = "channel,east_m,north_m\n1,0,0\n2,100,0\n3,0,100\n4,-70,-70\n"


def sensors(stack, folder, which):
    """Each detector's source."""
    chosen = {"hail": stack.enter_context(VirtualSoundCard(folder, 48_000, name="roof"))}
    if which == "all":
        (folder / "sky").mkdir()
        chosen |= {
            "ship": stack.enter_context(VirtualSoundCard(folder, 48_000, name="sea")),
            "whistler": stack.enter_context(VirtualVt(51_200, 3)),
            "infrasound": stack.enter_context(VirtualSerial(folder / "tty", 100, 4)),
            "substorm": {"type": "folder", "path": str(folder / "sky")},
        }
    return chosen


def keep_watch(folder, seconds):
    """Wait, and meanwhile be the camera."""
    until, random = time.monotonic() + seconds, np.random.default_rng()
    while (left_s := until - time.monotonic()) > 0:
        if (folder / "sky").exists():
            image = random.poisson(500, (1, 256, 256)).astype(np.uint16)
            np.savez(folder / f"sky/{time.time():.0f}.npz", time=[time.time()], image=image)
        time.sleep(min(left_s, FRAME_EVERY_S))


def totals(processes, proxy):
    cpu_s = {each: sum(each.cpu_times()[:4]) for each in processes}
    written = sum(each.io_counters().write_bytes for each in processes)
    return cpu_s, written, proxy.bytes + PACKET_BYTES * proxy.segments


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("which", nargs="?", choices=["all", "hail"], default="all")
    parser.add_argument("--seconds", type=float, default=600)
    which, seconds = vars(parser.parse_args()).values()
    with contextlib.ExitStack() as stack:
        folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        make_certificates(folder)
        lines = tls_listener(folder, port) + "use_identity_as_username true"
        broker = stack.enter_context(ConfiguredMosquitto(folder, lines))
        proxy = stack.enter_context(Proxy(broker, port))
        files = {"ca_file": "ca.pem", "cert_file": "client.pem", "key_file": "client.key"}
        sources = sensors(stack, folder, which)
        detectors = {name: {"source": name} for name in sources}
        if which == "all":
            (folder / "array.csv").write_text(GEOMETRY)
            detectors["infrasound"]["geometry"] = "array.csv"
        config = {"mqtt": proxy.config | files, "sources": sources, "detectors": detectors}
        station = RunningStation(folder, broker=None, config=config)
        station.start()
        stack.callback(station.stop)
        keep_watch(folder, WARM_UP_S)

        daemon = psutil.Process(station.process.pid)
        processes = [daemon, *daemon.children(recursive=True)]
        cpu_before, written_before, sent_before = totals(processes, proxy)
        keep_watch(folder, seconds)
        cpu_s, written, sent = totals(processes, proxy)
        shares = {each: (cpu_s[each] - cpu_before[each]) / seconds for each in processes}
        pss_mib = {each: each.memory_full_info().pss / 2**20 for each in processes}
        status = station.status()
        roles = {
            p["pid"]: f"{kind[:-1]} {name}"
            for kind in ("sources", "detectors")
            for name, p in status[kind].items()
        }
        for each in processes:
            role = roles.get(each.pid, each.name())
            print(f"{role:22} {shares[each]:6.2%} {pss_mib[each]:6.1f} MiB")
        print(f"{'in all':22} {sum(shares.values()):6.2%} {sum(pss_mib.values()):6.1f} MiB PSS")
        print(f"written: {(written - written_before) / seconds * DAY_S / 1e6:.2f} MB a day")
        print(f"traffic, both ways: {(sent - sent_before) / seconds * DAY_S / 1e6:.2f} MB a day")
        print(f"events: {status['last_seq']}; problems: {status['problems'] or 'none'}")


if __name__ == "__main__":
    main()
