// One event: its evidence, its sound, its facts and its review.

import { address, every, get, send } from "../common/api.js";
import { dot, facts, fill, h, icon, refill, toast } from "../common/dom.js";
import { badges, summary } from "../common/event-list.js";
import { clock, day, detail } from "../common/format.js";
import { route } from "../common/shell.js";
import { askLabel } from "./ask.js";
import { panelView } from "./panel.js";
import { station } from "./station.js";

const POLL_MS = 2000;
const SPEED_FACTORS = [0.25, 0.5, 1, 2, 4];
const CLOCKS = { synced: "Synchronised", unsynced: "Not synchronised", corrected: "Corrected later", recording: "The data's own" };

export class EventPane {
  #event = null;
  #clipBytes = null;
  #audio = null;
  #speed = 1;
  #panels = [];
  #closing = new AbortController();
  #title = h("div.line.wrap");
  #summary = h("p.faint.summary");
  #verdicts = h("div.verdicts");
  #player = h("div.line.wrap.player", { hidden: true });
  #figure = h("div.panels");
  #facts = h("div.stack");

  /** `back()` is the list's address, and `step(by)` opens a neighbour. */
  constructor(id, { back, step, onRevised }) {
    Object.assign(this, { path: `events/${encodeURIComponent(id)}`, back, step, onRevised });
    const go = (name, picture, onclick, extra = "") => h(`button.quiet${extra}`, { "aria-label": name, title: name, onclick }, icon(picture));
    this.node = h("article.card.event", { "data-id": id },
      h("header.line", {},
        go("Back to the list", "left", () => (location.hash = back()), ".back"),
        this.#title,
        go("Newer (K)", "up", () => step(-1), ".push"),
        go("Older (J)", "down", () => step(1))),
      this.#summary, this.#verdicts, this.#player, this.#figure, this.#facts);
    every(POLL_MS, this.#closing.signal, () => this.#load(), (error) => {
      if (!this.#event) this.#say(`This event cannot be shown: ${error.message}.`);
    });
  }

  close() {
    this.#closing.abort();
    this.#audio?.pause();
  }

  /** Gives whether the key means anything. */
  press(key) {
    const missed = this.#event?.review === "missed";
    const action = {
      c: !missed && (() => this.#judge("confirmed")),
      r: !missed && (() => this.#judge("rejected")),
      u: !missed && (() => this.#review({ review: null })),
      l: () => this.#relabel(),
      p: () => (this.#audio?.paused ? this.#audio.play().catch(console.warn) : this.#audio?.pause()),
    }[key];
    if (action && this.#event) action();
    return Boolean(action);
  }

  async #load() {
    const { clip, ...event } = await get(this.path);
    if (this.#closing.signal.aborted) return;
    this.#show(event);
    if (!clip && this.#clipBytes === null) {
      this.#say(event.test ? "A test alert has no clip." : "No clip: it is still being recorded, or was deleted to make room.");
    } else if (clip && clip.bytes !== this.#clipBytes) {
      this.#clipBytes = clip.bytes; // It grows if it was still being written.
      this.#showPlayer(clip);
      this.#showFigure();
    }
  }

  #say(text) {
    refill(this.#figure, text, () => h("p.empty", {}, text));
  }

  #show(event) {
    if (this.#event?.revision >= event.revision) return;
    this.#event = event;
    const missed = event.review === "missed";
    fill(this.#title, dot(event.detector), h("h1", {}, event.label), badges(event));
    fill(this.#summary, [`${day(event.start)}, ${clock(event.start)}`, ...summary(event)].join(" · "));
    const button = (name, picture, key, tone, review) =>
      h(`button.${tone}`, { onclick: () => this.press(event.review === review && key !== "l" ? "u" : key), "aria-pressed": String(event.review === review) },
        icon(picture), name, h("kbd", {}, key.toUpperCase()));
    fill(this.#verdicts,
      !missed && [button("Confirm", "check", "c", "good", "confirmed"), button("Reject", "cross", "r", "bad", "rejected")],
      button("Relabel", "tag", "l", "warn", "relabelled"),
      missed && h("button.bad", { onclick: () => this.#delete() }, icon("cross"), "Delete"),
      !missed && event.review && h("button.quiet", { onclick: () => this.press("u"), "aria-label": "Undo the review", title: "Undo the review (U)" }, icon("undo")));
    const { simulated, ...details } = event.details;
    fill(this.#facts,
      facts([
        ...Object.entries(details).map(detail),
        ["Found as", event.original_label],
        ["Detector", event.detector],
        ["Source", event.source],
        ["Model", event.model],
        ["Start (UTC)", event.start.replace("T", " ").slice(0, -1)],
        ["Clock", CLOCKS[event.clock]],
        ["Alert", event.seq === null ? "None was raised" : null],
      ]),
      event.review && h("p.faint", {}, "Its clip is kept for good. To learn from your reviews, run ",
        h("code", {}, `fieldear train ${event.detector} --from-station`), " on the station."));
  }

  #showPlayer({ speed, format, bytes }) {
    const size = bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
    const download = h("a.button.quiet.download", { href: `api/${this.path}/clip`, download: true, title: "Download the clip", "aria-label": "Download the clip" },
      icon("download"), h("span", {}, `${format.toUpperCase()}, ${size}`));
    const audio = (this.#audio = speed && h("audio", { controls: true, preload: "metadata", onplay: () => this.#follow(), onseeked: () => this.#follow() }));
    const setSpeed = (times) => {
      this.#speed = Number(times);
      audio.src = address(`api/${this.path}/sound`, { speed: times });
    };
    const speeds = speed > 1 && h("select", { "aria-label": "Speed", onchange: ({ target }) => setSpeed(target.value) },
      SPEED_FACTORS.map((factor) => h("option", { value: speed * factor, selected: factor === 1 }, `${speed * factor}× faster`)));
    if (audio) setSpeed(speed);
    fill(this.#player, audio, speeds, download).hidden = false;
  }

  #follow() {
    for (const panel of this.#panels) panel.mark(this.#audio.currentTime * this.#speed);
    if (!this.#audio.paused) requestAnimationFrame(() => this.#follow());
  }

  async #showFigure() {
    const { signal } = this.#closing;
    const seek = (seconds) => {
      if (!this.#audio) return;
      this.#audio.currentTime = seconds / this.#speed;
      this.#audio.play().catch(console.warn);
    };
    this.#say("Drawing the evidence…");
    try {
      const { panels, problem } = await get(`${this.path}/figure`, {}, signal);
      this.#panels = panels.map((panel) => panelView(panel, signal, seek));
      refill(this.#figure, this.#clipBytes, () => [
        this.#panels.map((panel) => panel.node),
        problem && h("p.warn", {}, `The detector's own view failed (${problem}), so this is the plain one.`),
      ]);
    } catch (error) {
      this.#say(`No figure: ${error.message}.`);
    }
  }

  /** In the queue of unreviewed events, a verdict opens the next. */
  async #judge(review, label) {
    const done = await this.#review({ review, label });
    if (done && !this.#closing.signal.aborted && route().query.review === "none") this.step(1);
  }

  async #review(verdict) {
    try {
      const event = await send("POST", `${this.path}/review`, verdict);
      this.#show(event);
      this.onRevised(event);
      return true;
    } catch (error) {
      toast(`Not saved: ${error.message}.`);
      return false;
    }
  }

  async #relabel() {
    const { detector, label: now } = this.#event;
    const known = station.labels(detector).filter((label) => label !== now);
    const label = await askLabel({ title: "What was it?", text: `It is labelled ${now} now.`, action: "Relabel", known });
    if (label === null) return;
    await this.#judge("relabelled", label);
    station.load().catch(console.warn);
  }

  async #delete() {
    if (!confirm("Delete this kept minute?")) return;
    try {
      await send("DELETE", this.path);
      location.hash = this.back();
    } catch (error) {
      toast(`Not deleted: ${error.message}.`);
    }
  }
}
