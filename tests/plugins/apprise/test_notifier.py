import http.server
import json
import threading

import pytest

from bangs import PLUGIN, bang_file
from fieldear import FieldearError
from fieldear_apprise.notifier import AppriseNotifier, wording
from fieldear_hw.testing import wait_until
from stored import fields


@pytest.fixture
def service():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.up:
                server.alerts.append(alert)
            self.send_response(200 if server.up else 503)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.up, server.alerts = True, []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_an_event_notifies_once_with_no_broker_and_is_retried_from_the_store(
    run_station, service, tmp_path
):
    service.up = False
    source = bang_file(tmp_path / "a.wav", range(200), 210)
    url = f"json://127.0.0.1:{service.server_port}/s3cret-token"
    config = {"notifiers": {"phone": {"type": "apprise", "url": url}}}
    station = run_station(source, "storm", config=config, plugins=[PLUGIN], broker=None, wait=False)
    assert station.process.wait(60) == 1
    status = station.status()
    assert status["outbox"]["notifiers.phone"] == {"waiting": 0, "refused": 1}
    assert "s3cret" not in station.log + str(status)

    service.up = True
    bang_file(tmp_path / "a.wav", [], 1)
    station.start()
    assert station.process.wait(60) == 0
    [alert] = wait_until(lambda: service.alerts)
    assert alert["title"] == "bang at test"
    assert station.events()[0]["revision"] > 2


@pytest.mark.parametrize(
    ("age_s", "tail"), [(30, ""), (600, ", 10 minutes ago"), (3e5, ", 3 days ago")]
)
def test_a_late_alert_says_how_old_it_is(age_s, tail):
    title, body = wording(fields(url="https://hill.example/#/events/1"), 1.7e9 + age_s)
    assert title == f"bang at test{tail}"
    assert body.splitlines() == [
        "2023-11-14 22:13:20 UTC, confidence 90%",
        "peak: 0.9",
        "https://hill.example/#/events/1",
    ]


def test_a_bad_url_is_refused_without_being_shown():
    with pytest.raises(FieldearError, match="not one Apprise URL") as error:
        AppriseNotifier(AppriseNotifier.Settings(url="nonsense://s3cret"))
    assert "s3cret" not in str(error.value)
