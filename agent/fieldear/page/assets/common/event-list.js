// A list of event messages, newest first, that keeps itself up to date.

import { every, get } from "./api.js";
import { arrange, dot, h, refill } from "./dom.js";
import { clock, day, duration, percent } from "./format.js";

const POLL_MS = 2000;
const LATE_S = 600;
const REVIEW_TONES = { confirmed: "good", rejected: "bad", relabelled: "warn", missed: "warn" };

export function badges(event) {
  return [...marks(event), simulated(event) && h("span.chip", {}, "simulated")];
}

function simulated(event) {
  return event.details.simulated === true;
}

function marks(event) {
  const delay_s = (Date.parse(event.arrived) - Date.parse(event.end)) / 1000;
  return [
    event.clock === "unsynced" && h("span.chip.unsure", { title: "Its station's clock was not synchronised" }, "time unsure"),
    event.clock !== "unsynced" && delay_s > LATE_S && h("span.chip.warn", {}, `came ${duration(delay_s)} late`),
    event.state === "open" && h("span.chip.warn", {}, "ongoing"),
    event.test && h("span.chip", {}, "test"),
    event.review && h(`span.chip.${REVIEW_TONES[event.review] ?? "warn"}`, {}, event.review),
  ];
}

/** Its confidence and its length, as words. */
export function summary(event) {
  const length = duration((Date.parse(event.end) - Date.parse(event.start)) / 1000).replace(" ", "\u00a0");
  return event.review === "missed" ? [length] : [percent(event.confidence), length];
}

/** Reads `api/events?FILTER&limit=N&before=CURSOR`, which gives {events, next: CURSOR or null}. */
export class EventList {
  events = [];
  #filter = null;
  #next = null;
  #held = null;
  #rows = new Map();
  #selected = null;
  #ticked = null;
  #loaded = false;
  #list = h("div.rows");
  #note = h("p.empty");
  #more = h("button.quiet.more", { hidden: true, onclick: () => this.older() }, "Older events");
  node = h("div.event-list", {}, this.#note, this.#list, this.#more);

  /** `href(event)` is a row's link, and `origin(event)` says who found it. Call `filter` to begin. */
  constructor({ signal, href, origin = (event) => event.detector, limit = 50, paged = true }) {
    Object.assign(this, { href, origin, limit, paged });
    every(POLL_MS, signal, () => this.refresh(), (error) => this.#fail(error));
  }

  filter(filter) {
    if (JSON.stringify(filter) === JSON.stringify(this.#filter)) return;
    this.#filter = filter;
    // The last filter's place is none in this one's list.
    [this.#loaded, this.#next, this.#more.hidden] = [false, null, true];
    this.refresh().catch((error) => this.#fail(error));
  }

  /** The selected event stays in the list even once the filter no longer fits it. */
  select(id) {
    this.#selected = id;
    this.#draw();
    return this.#rows.get(id);
  }

  /** With a set or a map of ids, the rows become check boxes. Null makes them links again. */
  tick(ids) {
    this.#ticked = ids;
    this.#draw();
  }

  /** Show new revisions at once. Those that `fits` turns down leave the list, but for the selected one. */
  revise(events, fits) {
    const revised = new Map(events.map((event) => [event.id, event]));
    this.events = this.events.map((each) => revised.get(each.id) ?? each)
      .filter((each) => !revised.has(each.id) || each.id === this.#selected || fits(each));
    this.#draw();
  }

  async refresh() {
    const filter = this.#filter;
    if (!filter) return;
    const page = await get("events", { ...filter, limit: this.limit });
    if (filter !== this.#filter) return;
    const known = new Map(this.#loaded ? this.events.map((event) => [event.id, event]) : []);
    const events = page.events.map((event) => (known.get(event.id)?.revision > event.revision ? known.get(event.id) : event));
    // Older pages are kept only if the new first page joins them, or the list would hide a hole.
    const joint = this.events.findIndex((event) => event.id === events.at(-1)?.id);
    if (this.#loaded && this.#held && page.next && joint >= 0) events.push(...this.events.slice(joint + 1));
    else [this.#next, this.#held] = [page.next, false];
    const selected = known.get(this.#selected);
    if (selected && !events.some((event) => event.id === selected.id)) {
      const below = new Set(this.events.slice(this.events.indexOf(selected)).map((event) => event.id));
      const place = events.findIndex((event) => below.has(event.id));
      events.splice(place < 0 ? events.length : place, 0, selected);
    }
    this.events = events;
    this.#draw(this.#loaded);
    this.#loaded = true;
    this.#note.textContent = events.length ? "" : Object.values(filter).some(Boolean) ? "No event fits this filter." : "No events yet.";
  }

  async older() {
    const [filter, before] = [this.#filter, this.#next];
    if (!before) return;
    const page = await get("events", { ...filter, limit: this.limit, before });
    if (filter !== this.#filter || before !== this.#next) return;
    const ids = new Set(page.events.map((event) => event.id));
    this.events = [...this.events.filter((event) => !ids.has(event.id)), ...page.events];
    [this.#next, this.#held] = [page.next, true];
    this.#draw();
  }

  #fail(error) {
    if (!this.#loaded) this.events = []; // They are those of another filter.
    this.#draw();
    this.#note.textContent = `The list is not up to date: ${error.message}.`;
  }

  #draw(announce = false) {
    const rows = new Map();
    for (const event of this.events) {
      const row = this.#rows.get(event.id) ?? h(announce ? "a.row.fresh" : "a.row", { "data-id": event.id });
      row.href = this.href(event);
      row.ariaCurrent = event.id === this.#selected ? "true" : null;
      row.role = this.#ticked ? "checkbox" : null;
      row.ariaChecked = this.#ticked && String(this.#ticked.has(event.id));
      refill(row, event.revision, () => this.#cells(event));
      rows.set(event.id, row);
    }
    arrange(this.#list, [...rows.values()]);
    this.#rows = rows;
    this.#more.hidden = !(this.paged && this.#next);
  }

  #cells(event) {
    const about = [this.origin(event), ...summary(event), simulated(event) && "simulated"];
    return [
      dot(event.detector),
      h("span.what", {},
        h("span.title", {}, h("b", {}, event.label), marks(event)),
        h("small", {}, about.filter((part) => part && part !== event.label).join(" · "))),
      h("time", { datetime: event.start }, clock(event.start), h("small", {}, day(event.start))),
    ];
  }
}
