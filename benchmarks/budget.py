"""What a live station costs, beside an earlier fieldear and beside a floor.

    python benchmarks/budget.py [all | hail | written] [--seconds SECONDS]

The three run at the same time, each on virtual devices of its own, which are read through the real
drivers. The devices' own cost is left out. `all` goes on with the page open, and then in a storm.
`written` counts what both kinds of station write to the card, which takes 130 minutes.
"""

import argparse
import contextlib
import itertools
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import earlier
import numpy as np
import psutil
from rounds import ROUNDS, row

sys.path.append(str(Path(__file__).parents[1] / "tests/rigs"))
from browser import chromium
from fieldear import find_detector
from fieldear.store.database import Database
from fieldear.store.storage import COMMIT_EVERY_S
from fieldear.toolkit.broker import free_port
from fieldear_hw.testing.station import RunningStation
from fieldear_hw.virtual.network import VirtualVt
from fieldear_hw.virtual.serial import VirtualSerial
from fieldear_hw.virtual.soundcard import VirtualSoundCard
from links import ConfiguredMosquitto, Proxy, make_certificates, tls_listener

WARM_UP_S = 170
"""Until either fieldear holds all the sound that it keeps."""
QUIET_S = 600
LEARNING_S = 600
"""At first a station saves each thing that it learns. Later its writes repeat with each commit."""
BUSY_S = 60
"""How long it is measured with the page open, and in a storm."""
SETTLE_S = 15
FRAME_EVERY_S = 30
PACKET_BYTES = 2 * 52
"""The IP and TCP headers of a segment and of its acknowledgement."""
DAY_S = 86_400
GEOMETRY = "channel,east_m,north_m\n1,0,0\n2,100,0\n3,0,100\n4,-70,-70\n"
TITLES = {"all": "Five detectors", "hail": "Hail alone"}


class Usage(NamedTuple):
    cpu_s: float
    wake_ups: float
    written_bytes: float
    sent_bytes: float


class Site(RunningStation):
    """Sensors, a broker behind TLS, and the program that reads them."""

    def __init__(self, stack, which, *program, **tables):
        self._program = program
        folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        make_certificates(folder)
        lines = tls_listener(folder, port) + "use_identity_as_username true"
        broker = stack.enter_context(ConfiguredMosquitto(folder, lines))
        self._proxy = stack.enter_context(Proxy(broker, port))
        files = {"ca_file": "ca.pem", "cert_file": "client.pem", "key_file": "client.key"}
        self.sensors = sensors(stack, folder, which)
        detectors = {name: {"source": name} for name in self.sensors}
        if which == "all":
            (folder / "array.csv").write_text(GEOMETRY)
            detectors["infrasound"]["geometry"] = "array.csv"
        config = {"mqtt": self._proxy.config | files, "sources": self.sensors, **tables}
        super().__init__(folder, broker=None, config=config | {"detectors": detectors})
        self.start()
        stack.callback(self.stop)

    def processes(self):
        daemon = psutil.Process(self.process.pid)
        return [daemon, *daemon.children(recursive=True)]

    def usage(self):
        """So far. Children that have ended count in their parents' CPU time."""
        totals = np.zeros(3)
        for each in self.processes():
            with contextlib.suppress(psutil.Error, OSError):
                totals += sum(each.cpu_times()[:4]), wake_ups(each), each.io_counters().write_bytes
        return Usage(*totals, self._proxy.bytes + PACKET_BYTES * self._proxy.segments)

    def stored_bytes(self):
        with Database(self._database, read_only=True) as db:
            return db.used_bytes()

    def by_name(self, measure):
        totals = Counter()
        for each in self.processes():
            totals[each.name()] += measure(each)
        return totals

    def mib(self):
        """All memory, and its anonymous part: the medians of some seconds."""
        looks = []
        for _ in range(15):
            time.sleep(0.7)
            processes = self.processes()
            anonymous = sum(map(anonymous_pss, processes))
            looks.append([anonymous + mapped_files(processes), anonymous])
        return np.median(looks, axis=0, keepdims=True).T / 2**20

    def _command(self, *arguments):
        if len(self._program) > 1:
            return [*self._program, self.config_path]
        return [*self._program, *super()._command(*arguments)[1:]]


def sensors(stack, folder, which):
    """Each detector's source."""
    chosen = {"hail": stack.enter_context(VirtualSoundCard(folder, 48_000, name="roof"))}
    if which == "all":
        chosen |= {
            "ship": stack.enter_context(VirtualSoundCard(folder, 48_000, name="sea")),
            "whistler": stack.enter_context(VirtualVt(51_200, 3)),
            "infrasound": stack.enter_context(VirtualSerial(folder / "tty", 100, 4)),
            "substorm": stack.enter_context(camera(folder / "sky")),
        }
    return chosen


@contextlib.contextmanager
def camera(folder):
    done, random = threading.Event(), np.random.default_rng()

    def take_frames():
        while not done.wait(FRAME_EVERY_S):
            image = random.poisson(500, (1, 256, 256)).astype(np.uint16)
            np.savez(folder / f"{time.time():.0f}.npz", time=[time.time()], image=image)

    folder.mkdir()
    threading.Thread(target=take_frames).start()
    try:
        yield {"type": "folder", "path": str(folder)}
    finally:
        done.set()


def anonymous_pss(process):
    text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    return 1_024 * int(re.search(r"Pss_Anon:\s+(\d+)", text)[1])


def mapped_files(processes):
    """Each file counts once. Their PSS would fall whenever another program used them too."""
    most = Counter()
    for process in processes:
        most |= Counter({each.path: each.rss - each.anonymous for each in process.memory_maps()})
    return most.total()


def wake_ups(process):
    """How often its threads have gone to sleep of their own accord."""
    texts = (each.read_text() for each in Path(f"/proc/{process.pid}/task").glob("*/status"))
    return sum(int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", text)[1]) for text in texts)


def rates(sites, seconds):
    """For each site, its Usage a second in each round."""
    readings = [[site.usage() for site in sites]]
    for _ in range(ROUNDS):
        time.sleep(seconds / ROUNDS)
        readings.append([site.usage() for site in sites])
    return [
        Usage(*each) for each in np.diff(readings, axis=0).transpose(1, 2, 0) * ROUNDS / seconds
    ]


def quiet(title, ours, theirs, floor, seconds):
    cpu_before = ours.by_name(lambda each: sum(each.cpu_times()[:4]))
    own, *others = rates([ours, theirs, floor], seconds)
    cpu_s = ours.by_name(lambda each: sum(each.cpu_times()[:4])) - cpu_before
    print(", ".join(f"{name} {each / seconds:.2%}" for name, each in cpu_s.items()))
    for peer, other in zip((earlier.COMMIT, "the floor"), others, strict=True):
        row(f"{title}: of one core", 100 * own.cpu_s, peer, 100 * other.cpu_s, "%")
    for peer, other in zip((earlier.COMMIT, "the floor"), others, strict=True):
        row(f"{title}: wake-ups", own.wake_ups, peer, other.wake_ups, "a second")
    row(
        f"{title}: traffic",
        mb_a_day(own.sent_bytes),
        earlier.COMMIT,
        mb_a_day(others[0].sent_bytes),
        "MB a day",
    )


def mb_a_day(bytes_per_s):
    """Of all rounds together: these come minutes apart, so a single round would say nothing."""
    return bytes_per_s.mean(keepdims=True) * DAY_S / 1e6


def written(stack, seconds):
    pythons = sys.executable, earlier.python()
    sites = [Site(stack, which, python) for which in TITLES for python in pythons]
    time.sleep(LEARNING_S)
    before = [site.stored_bytes() for site in sites[::2]]
    written_per_s = [each.written_bytes for each in rates(sites, seconds)]
    # Only every few hours does a checkpoint copy our new pages from the log into the database.
    for rate, site, stored in zip(written_per_s[::2], sites[::2], before, strict=True):
        rate += (site.stored_bytes() - stored) / seconds
    mb = [mb_a_day(each) for each in written_per_s]
    for title, own, other in zip(TITLES.values(), mb[::2], mb[1::2], strict=True):
        row(f"{title}: written to the card", own, earlier.COMMIT, other, "MB a day")
    return sites


def busy(title, ours, theirs):
    time.sleep(SETTLE_S)
    own, other = rates([ours, theirs], BUSY_S)
    row(f"{title}: of one core", 100 * own.cpu_s, earlier.COMMIT, 100 * other.cpu_s, "%")


def with_page_open(ours, theirs):
    with chromium() as one, chromium() as other:
        one.open(ours.status()["page"])
        other.open(theirs.status()["page"])
        busy("Five detectors, with Now open", ours, theirs)


def in_storm(ours, theirs):
    time.sleep(SETTLE_S)  # The page stops listening.
    for name in ("hail", "whistler"):
        blocks = find_detector(name).simulate(0)
        minutes = list(itertools.takewhile(lambda each: each.start < 2 * BUSY_S, blocks))
        for site in (ours, theirs):
            site.sensors[name].play(minutes)
    busy("Five detectors, in hail and whistlers", ours, theirs)


def memory(which, ours, theirs, floor):
    with contextlib.ExitStack() as stack:
        plain = Site(stack, which, sys.executable, page={"enabled": False})
        time.sleep(WARM_UP_S)
        own, other, least, without_page = (each.mib() for each in (ours, theirs, floor, plain))
    title = TITLES[which]
    row(f"{title}: memory", own[0], earlier.COMMIT, other[0], "MiB")
    row(f"{title}: memory", own[0], "the floor", least[0], "MiB")
    row(f"{title}: its anonymous part", own[1], earlier.COMMIT, other[1], "MiB")
    row(f"{title}: memory with the page off", without_page[0], "with it on", own[0], "MiB")


def costs(stack, which, seconds):
    ours, theirs = (Site(stack, which, each) for each in (sys.executable, earlier.python()))
    floor = Site(stack, which, sys.executable, Path(__file__).with_name("floor.py"))
    memory(which, ours, theirs, floor)
    quiet(TITLES[which], ours, theirs, floor, seconds)
    if which == "all":
        with_page_open(ours, theirs)
        in_storm(ours, theirs)
    return ours, theirs


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("which", nargs="?", choices=[*TITLES, "written"], default="all")
    parser.add_argument("--seconds", type=float)
    which, seconds = vars(parser.parse_args()).values()
    with contextlib.ExitStack() as stack:
        if which == "written":
            sites = written(stack, seconds or COMMIT_EVERY_S)
        else:
            sites = costs(stack, which, seconds or QUIET_S)
        for site in sites:
            status = site.status()
            print(f"{status['last_seq']} alerts; problems: {status['problems'] or 'none'}")


if __name__ == "__main__":
    main()
