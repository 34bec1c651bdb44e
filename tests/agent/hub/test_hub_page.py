import itertools
import json
import random
import re
import signal
import time
import urllib.error
import urllib.parse
import urllib.request

import pytest

import blasts
from browser import PHONE
from fieldear.hub.database import FILE
from fieldear.pipeline.message import iso
from fieldear.toolkit.broker import free_port

MARKUP = "<img src=x onerror=alert(1)>"
BOXES = "return [...document.querySelectorAll('.name')].map(n => n.getBoundingClientRect())"
LINKS = "return [...document.querySelectorAll(arguments[0])].map(link => link.href)"


def get(url, **headers):
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as response:
        return json.load(response)


def test_older_events_are_not_offered_before_a_new_filters_list_has_come(
    start_hub, sender, browser
):
    hub = start_hub()
    for second in range(60):
        sender.event("barn", start=iso(1.7e9 + second))
    browser.open(hub.url)
    browser.find("button.more")
    hub.process.send_signal(signal.SIGSTOP)
    browser.click(".choice", "The hub's")
    browser.wait("document.querySelector('button.more').hidden")
    hub.process.send_signal(signal.SIGCONT)
    browser.find(".event-list .empty", "No event fits")


def test_a_source_leads_to_its_arrivals_and_their_stations(start_hub, sender, browser):
    hub = start_hub(stations={"barn": {"latitude_deg": 46.2, "longitude_deg": 7.6}})
    for second in range(60):
        sender.event("barn", label=MARKUP, start=iso(1.7e9 + second // 7))
    sender.health("barn", ok=False, problems=[MARKUP])
    arrays = blasts.ring([10, 130, 250])
    stray = blasts.sighting(arrays[0], blasts.ORIGIN + 9_000, 45)
    arrivals = [sender.event(**blasts.as_fields(e)) for e in blasts.heard(blasts.CENTRE, arrays)]
    sender.event(**blasts.as_fields(stray))
    for station in (each["station"] for each in arrivals):
        sender.health(station, public_url=f"https://{station}.example/ear")
    browser.open(hub.url)
    browser.find("section.chosen", "46.000°, 8.000°")
    browser.wait("document.querySelectorAll('.station').length === 4")
    browser.wait("document.querySelectorAll('.parts .out').length === 3")
    drawn = [len(browser.texts(s)) for s in (".source ellipse", ".bearing.chosen", ".bearing.lone")]
    assert drawn == [1, 3, 1]
    own = {e["station"]: f"https://{e['station']}.example/ear/#/events/{e['id']}" for e in arrivals}
    assert set(browser.run(LINKS, ".parts .out")) == set(own.values())
    first = arrivals[0]["station"]
    browser.click(".parts .row", first)
    assert browser.find(".chosen > .out").get_attribute("href") == own[first]
    browser.click(".chosen dd a", first)
    assert browser.find(".about .out").get_attribute("href") == f"https://{first}.example/ear/"

    browser.click(".choice", "All events")
    browser.click("button.more")
    browser.wait("document.querySelectorAll('.event-list .row').length === 65")
    browser.click(".event-list .row:last-child", MARKUP)
    browser.find("section.chosen h2", MARKUP)
    browser.find("#state", "1 station in trouble")

    now = iso(time.time())
    sender.event("barn", label="unsure", start=now, end=now, clock="unsynced")
    browser.find(".event-list .row:first-child", "time unsure")
    sender.event("barn", label="backlog", start=iso(1.6e9), end=iso(1.6e9))
    assert "days late" in browser.find(".event-list .row:first-child", "backlog").text
    browser.choose("order", "Latest to happen first")
    browser.wait("!document.querySelector('.event-list').textContent.includes('backlog')")

    browser.click("#tabs a", "Stations")
    browser.find(".row", MARKUP)
    loaded = browser.run("return performance.getEntriesByType('resource').map(e => e.name)")
    assert all(url.startswith(hub.url) for url in loaded)
    assert len(get(f"{hub.url}api/events.geojson?station=barn")["features"]) == 62

    (hub.config.hub.data_dir / FILE).unlink()
    for tab in "Stations", "Map":
        browser.click("#tabs a", tab)
        browser.find("body.stale #stale", "fleet.db has gone")
        browser.find("#state", "No database")


def test_a_thousand_stations_are_listed_labelled_and_filtered(start_hub, sender, browser):
    hub, chance = start_hub(), random.Random(0)
    for n in range(1_000):
        place = {"latitude_deg": chance.gauss(47, 1), "longitude_deg": chance.gauss(9, 2)}
        problems = ["supply: the supply voltage is too low"] if n % 25 == 0 else []
        sender.health(f"s{n}", ok=not problems, problems=problems, **place)
    sender.publish("fieldear/s0/status", "offline")
    browser.open(hub.url)
    browser.find(".states", "1 offline")
    assert len(browser.texts(".station")) == 1_000
    assert "s0 (offline)" in browser.texts(".name")
    boxes = browser.run(BOXES)
    assert len(boxes) > 20
    for a, b in itertools.combinations(boxes, 2):
        sides = ("left", "right"), ("top", "bottom")
        assert any(a[high] <= b[low] or b[high] <= a[low] for low, high in sides)
    browser.run("location.hash = '#/map?station=s1'")
    browser.wait("document.querySelectorAll('.station').length < 100")
    assert "s1" in browser.texts(".name")
    browser.click("#tabs a", "Map")
    browser.click(".states a", "39 unwell")
    browser.wait("document.querySelectorAll('.station').length === 39")

    browser.look(PHONE)
    browser.click("#tabs a", "Stations")
    browser.wait("document.querySelectorAll('.member').length === 1000")
    browser.click(".states a", "1 offline")
    browser.wait("document.querySelectorAll('.member').length === 1")
    text = browser.find(".member").text
    assert "It went offline" in text
    assert re.search("Last report, .+: supply: the supply voltage is too low", text)
    assert browser.overflows() == []


def test_postgresql_serves_both_orders_and_its_absence_is_named(start_hub, sender, postgres):
    hub = start_hub(hub={"id": "paged"}, postgres={"url": postgres.url})
    for label, start in ("first", 2e9), ("backlog", 1e9):
        sender.event("barn", label=label, start=iso(start))
        hub.wait(lambda label=label: label in str(hub.events()))
    for order, labels in ("arrived", ["backlog", "first"]), ("start", ["first", "backlog"]):
        page = get(url := f"{hub.url}api/events?station=barn&limit=1&order={order}")
        rest = get(f"{url}&before={urllib.parse.quote(page['next'])}")
        assert [each["label"] for each in page["events"] + rest["events"]] == labels
    postgres.kill()
    health = get(f"{hub.url}api/health")
    assert (health["ok"], health["unreadable"].partition(":")[0]) == (False, "database")
    postgres.start()


def test_a_password_guards_the_api(start_hub):
    hub = start_hub(page={"port": free_port(), "password": "open sesame"})
    with pytest.raises(urllib.error.HTTPError, match="401"):
        get(f"{hub.url}api/events.geojson")
    assert get(f"{hub.url}api/health", authorization="Bearer open sesame")["station"] == "hub"
