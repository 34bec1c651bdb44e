import json
import random
import signal
from pathlib import Path

import jsonschema
import numpy as np

import blasts
from blasts import CENTRE, ORIGIN, as_fields, heard, ring
from fieldear.delivery.connection import BATCH
from fieldear.hub import stretches
from fieldear.hub.intake import stands
from fieldear.pipeline.message import iso
from fieldear.store import Store
from fieldear_correlators.locator import Locator
from stored import listed

ROOT = Path(__file__).parents[3]
ARRAYS = ring([10, 130, 250])
OF_ONE_RUN = ("station", "stream", "seq", "id", "revision")


def settled(hub, count):
    """The hub's own events, once it has `count` of the stations' and has dealt with them."""

    def done():
        if len(hub.events()) - len(hub.events(station="hub")) < count:
            return False
        if hub.query("SELECT 1 FROM stale"):
            return False
        with Store.existing(hub.config.hub.data_dir) as own:
            said = {event["id"]: event["revision"] for event in listed(own)}
        return said == {event["id"]: event["revision"] for event in hub.events(station="hub")}

    hub.wait(done)
    return hub.events(station="hub")


def trace(station, start, plugin, **details):
    times = {"start": iso(start), "end": iso(start + (300 if plugin == "hail" else 1))}
    names = dict.fromkeys(("detector", "plugin", "label"), plugin)
    return {"station": station, "id": f"{plugin}{start}", "details": details} | times | names


def test_late_and_shuffled_backlogs_give_the_live_events(start_hub, sender):
    rng, reach_s = np.random.default_rng(0), Locator().reach_s
    edge = stretches.stretch_at(ORIGIN, reach_s) + stretches.length_s(reach_s)
    origins = ORIGIN, edge - 100, edge, edge + 600
    arrivals = [each for origin in origins for each in heard(CENTRE, ARRAYS, rng, origin)]
    events = [*map(as_fields, arrivals + blasts.clutter(ARRAYS, rng, 2, 2))]
    events += [trace(s, ORIGIN + 59.9 + n / 10, "whistler") for n, s in enumerate("abc")]
    events += [trace(s, ORIGIN + 100 * n, "hail") for n, s in enumerate("abc")]
    events.sort(key=lambda event: event["start"])
    late = sorted(random.Random(0).sample(events, len(events)), key=lambda e: e["station"])[::-1]
    results = []
    for name, order in ("live", events), ("late", late):
        hub = start_hub(name)
        for count, event in enumerate(order, 1):
            sender.event(**event)
            if count % 9 == 0:
                settled(hub, count)
            if count == 20 and name == "late":
                hub.kill()
                hub.start()
        own = settled(hub, len(events))
        hub.kill()
        schema = json.loads((ROOT / "docs/event.schema.json").read_text())
        for event in own:
            jsonschema.validate(event, schema)
        final = [{k: v for k, v in e.items() if k not in OF_ONE_RUN} for e in own if stands(e)]
        results.append(sorted(final, key=lambda event: (event["plugin"], event["start"])))
    assert results[0] == results[1]
    kinds = [(event["plugin"], event["detections"]) for event in results[0]]
    assert kinds == [*[("locator", 3)] * 4, ("same_hail", 3), ("same_whistler", 3)]


def test_correlators_take_up_a_backlog_of_over_a_batch_once_it_is_stored(start_hub, sender):
    hub, strokes = start_hub(), range(0, 10 * BATCH, 100)
    hub.process.send_signal(signal.SIGSTOP)
    for at in strokes:
        for station in range(15):
            sender.event(**trace(f"s{station}", ORIGIN + at, "whistler"))
    hub.process.send_signal(signal.SIGCONT)
    assert [event["detections"] for event in settled(hub, 15 * len(strokes))] == [15] * len(strokes)


def test_a_source_is_revised_withdrawn_and_restored_under_one_id(start_hub, sender):
    hub = start_hub()
    first, second, third = map(as_fields, heard(CENTRE, ARRAYS))

    def after(revision, *events):
        for event in events:
            sender.event(**event)
        hub.wait(lambda: [e["revision"] for e in hub.events(station="hub")] == [revision])
        (source,) = hub.events(station="hub")
        return source["detections"], source["review"]

    assert after(1, first, second) == (2, None)
    assert after(2, third) == (3, None)
    assert after(3, first | {"revision": 2, "review": "rejected"}) == (2, None)
    moved = {"revision": 2, "clock": "corrected", "start": iso(ORIGIN + 9e6), "end": iso(2e9)}
    assert after(4, second | moved) == (2, "rejected")
    assert after(5, first | {"revision": 3, "review": "confirmed"}) == (2, None)

    (feature,) = json.loads(hub.cli("export", "--station", "hub", "--ellipses").stdout)["features"]
    details, (corners,) = feature["properties"]["details"], feature["geometry"]["coordinates"]
    assert corners[0] == corners[-1]
    for longitude, latitude in corners:
        for scale, inside in (1.03, True), (0.97, False):
            axes = {key: scale * details[key] for key in ("ellipse_major_km", "ellipse_minor_km")}
            assert blasts.miss(details | axes, (latitude, longitude))[1] == inside


def test_tests_rejections_wrong_clocks_and_simulations_vouch_for_nothing(start_hub, sender):
    hub = start_hub()
    marks = {"test": True}, {"review": "rejected"}, {"clock": "unsynced"}, {"simulated": True}, {}
    for day, mark in enumerate(marks):
        good, marked = map(as_fields, heard(CENTRE, ARRAYS[:2], origin=ORIGIN + 86_400 * day))
        sender.event(**good)
        sender.event(**marked | mark | {"details": marked["details"] | mark})
    (source,) = settled(hub, 2 * len(marks))
    assert source["details"]["events"][0].endswith((good["id"], marked["id"]))


def test_a_dropped_in_correlator_runs_and_its_failure_holds_up_nothing(start_hub, sender, tmp_path):
    manual = (ROOT / "docs/hub.md").read_text()
    (tmp_path / "both.py").write_text(manual.split("```python\n")[1].split("```")[0])
    hub = start_hub(hub={"plugins_dir": tmp_path})
    for start, details in (ORIGIN, {}), (ORIGIN + 9_000, {"peak": 0.7}):
        for station in "ab":
            sender.event(**trace(station, start, "bang", **details))
    (found,) = hub.wait(lambda: hub.events(station="hub"))
    assert (found["start"], found["details"]["stations"]) == (iso(ORIGIN + 9_000), ["a", "b"])
    (problem,) = hub.wait(lambda: [p for p in hub.health()["problems"] if "KeyError" in p])
    assert problem.startswith("correlators.wide_bang")
