from fieldear_hw.testing import wait_until
from fleets import SimulatedFleet, allow_many_sockets
from hubs import RunningHub
from links import ConfiguredMosquitto

STATIONS = 1_000
WAVE = 3 * STATIONS


def test_nothing_is_lost_or_doubled_through_kills(tmp_path, postgres):
    allow_many_sockets()
    tables = {"hub": {"replay_after_s": 1}, "postgres": {"url": postgres.url}}
    with (
        ConfiguredMosquitto(tmp_path, "max_queued_messages 1000") as broker,
        RunningHub(tmp_path / "hub", broker.config, **tables) as hub,
        SimulatedFleet(broker, STATIONS) as fleet,
    ):

        def stored():
            return hub.query("SELECT count(*) FROM events")[0][0]

        outages = (
            (hub.kill, hub.start),
            (postgres.kill, postgres.start),
            (broker.stop, broker.start),
        )
        for kill, start in outages:
            before = stored()
            fleet.wanted += WAVE
            hub.wait(lambda before=before: stored() > before + 200, "events to flow", 120)
            kill()
            fleet.wanted += WAVE // 2
            wait_until(lambda: fleet.made == fleet.wanted)
            start()

        def complete():
            whole = "SELECT sum(last_seq) FROM streams WHERE holes = '[]' AND station <> 'hub'"
            return hub.query(whole) == [(fleet.made,)]

        hub.wait(complete, "every message", timeout_s=200, every_s=0.5)
        events = hub.events(plugin="bang")
    assert {(event["station"], event["id"]): event for event in events} == fleet.newest()
    assert len(events) == len(fleet.newest())
    replayed = sum(station.replayed for station in fleet.stations)
    print(f"{fleet.made} messages, {len(events)} events, {replayed} replayed")
    assert replayed, "the broker was meant to drop messages"
