from pathlib import Path

PLUGINS = Path(__file__).parents[3] / "examples/plugins.d"


def silences(hub):
    return [(e["details"]["station"], e["state"]) for e in hub.events(plugin="silence")]


def test_a_silence_is_one_event_that_outlasts_a_restart_and_ends_with_a_message(start_hub, sender):
    hub = start_hub(stations={"old": {"retired": True}})
    for station, interval_s in ("old", 0.1), ("slow", 600), ("quick", 0.3):
        sender.health(station, interval_s=interval_s)
    hub.wait(lambda: silences(hub) == [("quick", "open")])
    hub.wait(lambda: hub.stations()["quick"]["state"] == "silent")
    hub.kill()
    hub.start()  # The retained health comes again, and is no sign of life.
    status = hub.cli("status")
    assert status.returncode == 1
    assert ["quick", "silent"] in [line.split()[:2] for line in status.stdout.splitlines()]
    assert silences(hub) == [("quick", "open")]
    sender.health("quick", interval_s=600)
    hub.wait(lambda: silences(hub) == [("quick", "closed")])
    hub.wait(lambda: hub.stations()["quick"]["state"] == "ok")


def test_a_station_that_stays_offline_is_silent_sooner(start_hub, sender):
    hub = start_hub(hub={"offline_after_s": 3})
    for station, status in ("back", "offline"), ("back", "online"), ("gone", "offline"):
        sender.publish(f"fieldear/{station}/status", status, retain=True)
    assert hub.wait(lambda: silences(hub)) == [("gone", "open")]


def test_a_listed_station_that_is_never_heard_is_silent_and_a_notifier_says_so(start_hub, tmp_path):
    books = {name: tmp_path / f"{name}.txt" for name in ("silence", "locator")}
    hub = start_hub(
        hub={"silent_after_s": 0.5, "plugins_dir": PLUGINS},
        stations={"absent": {}},
        notifiers={n: {"type": "logbook", "path": books[n], "detectors": [n]} for n in books},
    )
    assert hub.wait(lambda: silences(hub)) == [("absent", "open")]
    hub.wait(
        lambda: books["silence"].exists() and books["silence"].read_text().endswith("silent\n")
    )
    assert not books["locator"].exists()
