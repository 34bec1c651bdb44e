// The map, beside the events. The chosen event's bearings are drawn; by default the newest source's.

import { address, every, get } from "../common/api.js";
import { facts, h, icon, refill } from "../common/dom.js";
import { badges, EventList } from "../common/event-list.js";
import { clock, day, detail, percent } from "../common/format.js";
import { link } from "../common/shell.js";
import { fleet } from "./fleet.js";
import { FleetMap, nameOf } from "./map.js";

const POLL_MS = 3000;
const OWN_KEYS = ["events", "simulated", "latitude_deg", "longitude_deg"];

export function mapTab(signal) {
  let now = null;
  const href = (event) => link("map", nameOf(event), now.query);
  const map = new FleetMap(signal, href);
  const origin = (event) => `${event.station} · ${event.details.station ?? event.detector}`;
  const list = new EventList({ signal, href, origin });
  const [card, choices] = [h("section.card.stack.chosen", { hidden: true }), h("header.line")];

  async function refresh() {
    if (!now) return;
    const { id } = now;
    const layers = await get("map");
    const name = id ?? layers.sources.map(nameOf)[0];
    const chosen = name ? await get("event", { name }).catch(() => null) : null;
    if (id !== now.id) return;
    map.show({ ...layers, chosen });
    list.select(id && chosen?.event.id);
    card.hidden = !chosen;
    if (chosen) refill(card, chosen.event, describe);
  }

  function show(route) {
    if (route.id && route.id !== now?.id) scrollTo(0, 0); // To its card.
    now = route;
    const { station } = route.query;
    const hub = fleet.health.station;
    const tabs = [[undefined, "All events"], [hub, "The hub's"]];
    if (station && station !== hub) tabs.push([station, station]);
    refill(choices, station ?? "", () => [
      tabs.map(([name, title]) => h("a.choice", { href: link("map", null, { station: name }), "aria-current": name === station && "true" }, title)),
      h("a.button.quiet.push", { href: address("api/events.geojson", { station }), download: true }, icon("download"), "GeoJSON"),
    ]);
    list.filter(station ? { station } : {});
    refresh().catch(console.warn);
  }

  fleet.follow(signal, () => map.show({ stations: fleet.health.stations }));
  every(POLL_MS, signal, refresh);
  const side = h("div.stack", {}, card, h("section.card.flush", {}, choices, list.node));
  return { node: h("div.beside", {}, map.node, side), show };
}

function describe(event) {
  const { latitude_deg: latitude, longitude_deg: longitude } = event.details;
  const placed = Number.isFinite(latitude) && Number.isFinite(longitude);
  return [
    h("div.line.wrap", {}, h("h2", {}, event.label), badges(event), h("small.push", {}, `${clock(event.start)}, ${day(event.start)}`)),
    facts([
      ["From", `${event.station} · ${event.detector}`],
      ["Confidence", percent(event.confidence)],
      ["Place", placed ? `${latitude.toFixed(3)}°, ${longitude.toFixed(3)}°` : null],
      ...Object.entries(event.details).filter(([key]) => !OWN_KEYS.includes(key)).map(detail),
    ]),
  ];
}
