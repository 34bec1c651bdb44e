// The Events tab: filters, the timeline, the list, and the chosen event beside it.

import { every, get } from "../common/api.js";
import { fill, h, refill, toast } from "../common/dom.js";
import { EventList } from "../common/event-list.js";
import { clock, day } from "../common/format.js";
import { link, route } from "../common/shell.js";
import { EventPane } from "./event.js";
import { station } from "./station.js";
import { timelineParts } from "./timeline.js";

const TIMELINE_MS = 5000;
const PERIODS = [["", "Any time"], ["3600", "Past hour"], ["86400", "Past day"], ["604800", "Past week"], ["2592000", "Past 30 days"]];
const REVIEWS = [["", "Any review"], ["none", "Not reviewed"], ["confirmed", "Confirmed"], ["rejected", "Rejected"], ["relabelled", "Relabelled"], ["missed", "Missed"]];
const CONFIDENCES = [["", "Any confidence"], ...[50, 80, 90, 95, 99].map((least) => [`${least / 100}`, `${least}% or more`])];

export function eventsTab(signal) {
  let [query, filter, id, pane] = [null, {}, null, null];
  const [filters, timeline, place] = [h("div.filters"), h("section.card.stack.timeline"), h("div.pane")];
  const list = new EventList({ signal, href: (event) => link("events", event.id, query) });
  const node = h("div.events", {}, filters, timeline, h("div.browse", {}, h("section.card.flush.list", {}, list.node), place));

  const drawFilters = () => {
    if (query) refill(filters, choices(query), (all) => all.map((choice) => select(...choice)));
  };

  const drawTimeline = async () => {
    const asked = filter;
    if (!query) return;
    const counts = await get("timeline", query.past ? { ...asked, until: new Date().toISOString() } : asked);
    const href = (since, until) => link("events", null, { ...query, past: null, since, until });
    if (asked === filter) refill(timeline, [counts, query], () => timelineParts(counts, href));
  };

  const step = async (by) => {
    const from = list.events.findIndex((event) => event.id === id);
    if (from + by >= list.events.length) await list.older();
    const next = list.events[from < 0 ? 0 : from + by];
    if (next) location.replace(link("events", next.id, query));
  };

  const onRevised = (event) => list.revise(event);

  const show = (now) => {
    if (JSON.stringify(now.query) !== JSON.stringify(query)) {
      query = now.query;
      const { past, ...rest } = query;
      filter = Number(past) > 0 ? { ...rest, since: new Date(Date.now() - past * 1000).toISOString() } : rest;
      list.filter(filter);
      drawFilters();
      drawTimeline().catch((error) => toast(`No timeline: ${error.message}.`));
    }
    const row = list.select(now.id);
    if (now.id === id && place.firstChild) return;
    const before = id;
    id = now.id;
    pane?.close();
    pane = id && new EventPane(id, { back: () => link("events", null, route().query), step, onRevised });
    fill(place, pane ? pane.node : welcome());
    node.classList.toggle("reading", Boolean(id));
    // On a phone the event takes the list's place.
    if (id && !list.node.offsetParent) scrollTo(0, 0);
    else (row ?? list.node.querySelector(`[data-id="${CSS.escape(before)}"]`))?.scrollIntoView({ block: "nearest" });
  };

  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select, dialog")) return;
    const key = event.key.toLowerCase();
    if (key === "j" || key === "k") step(key === "j" ? 1 : -1);
    else if (event.repeat || !pane?.press(key)) return;
    event.preventDefault();
  }, { signal });
  signal.addEventListener("abort", () => pane?.close());
  station.follow(signal, drawFilters);
  every(TIMELINE_MS, signal, drawTimeline);
  return { node, show };
}

/** [key, name, options, value] for each filter. */
function choices(query) {
  const named = (all, names, chosen) => [["", all], ...[...new Set([...names, chosen])].filter(Boolean).map((name) => [name, name])];
  const from = Date.parse(query.since) && `From ${clock(query.since).slice(0, 5)}, ${day(query.since)}`;
  return [
    ["detector", "Detector", named("All detectors", station.detectorNames(), query.detector), query.detector],
    ["label", "Label", named("All labels", station.labels(query.detector), query.label), query.label],
    ["review", "Review", REVIEWS, query.review],
    ["min_confidence", "Confidence", CONFIDENCES, query.min_confidence],
    ["past", "Period", from ? [...PERIODS, ["bar", from]] : PERIODS, from ? "bar" : query.past],
  ];
}

function select(key, name, options, chosen) {
  const onchange = ({ target }) => {
    const cleared = { past: { since: null, until: null }, detector: { label: null } }[key];
    location.hash = link("events", null, { ...route().query, ...cleared, [key]: target.value });
  };
  return h(chosen ? "select.chosen" : "select", { name: key, "aria-label": name, onchange },
    options.map(([value, text]) => h("option", { value, selected: value === (chosen ?? "") }, text)));
}

function welcome() {
  const keys = [["J", "older"], ["K", "newer"], ["P", "play"], ["C", "confirm"], ["R", "reject"], ["L", "relabel"], ["U", "undo"]];
  return h("div.card.stack.empty", {},
    h("p", {}, "Choose an event to see it, hear it and say whether it was right."),
    h("p.keys", {}, keys.map(([key, does]) => [h("kbd", {}, key), `\u00a0${does}\u2003`])));
}
