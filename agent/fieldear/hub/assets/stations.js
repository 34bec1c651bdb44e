// The fleet's health, the worst first.

import { facts, h, refill } from "../common/dom.js";
import { capital, count, duration } from "../common/format.js";
import { link } from "../common/shell.js";
import { fleet, TONES } from "./fleet.js";

const SHOWN = 200;

export function stationsTab(signal) {
  const [summary, rows, note] = [h("section.card.stack"), h("div.rows"), h("p.empty")];
  const search = h("input.push", { type: "search", placeholder: "Find a station", "aria-label": "Find a station", oninput: draw });

  function draw() {
    const { stations, problems, messages, skipped, time } = fleet.health;
    const states = {};
    for (const { state } of stations) states[state] = (states[state] ?? 0) + 1;
    refill(summary, [states, problems, messages, skipped], () => [
      h("div.line.wrap", {}, h("h2", {}, count(stations.length, "station")),
        Object.entries(states).map(([state, n]) => chip(state, `${n} ${state}`))),
      problems.map((problem) => h("p.bad", {}, problem)),
      facts([
        ["Messages taken", messages.toLocaleString()],
        ...Object.entries(skipped).map(([reason, n]) => [`Skipped: ${reason.replace("_", " ")}`, n.toLocaleString()]),
      ]),
    ]);
    const wanted = search.value.trim().toLowerCase();
    const chosen = stations.filter((each) => each.station.toLowerCase().includes(wanted));
    refill(rows, chosen.slice(0, SHOWN).map((each) => describe(each, time)), (all) => all.map(row));
    if (chosen.length > SHOWN) note.textContent = `And ${chosen.length - SHOWN} more: find them by name.`;
    else note.textContent = chosen.length ? "" : wanted ? "No station has such a name." : "No station has been heard yet.";
  }

  fleet.follow(signal, draw);
  const list = h("section.card.flush", {}, h("header.line", {}, h("h2", {}, "Stations"), search), rows, note);
  return { node: h("div.stack.narrow", {}, summary, list) };
}

function describe({ station, state, problems, last_heard, clock, missing, lost }, now) {
  const remarks = [
    ...problems.map(capital),
    clock === "unsynced" && "Its clock is not synchronised",
    missing && `${count(missing, "message")} being asked for`,
    lost && `${count(lost, "message")} lost`,
  ];
  const ago_s = (Date.parse(now) - Date.parse(last_heard)) / 1000;
  const heard = !last_heard ? "not heard yet" : ago_s < 60 ? "just now" : `${duration(Math.round(ago_s / 60) * 60)} ago`;
  return { station, state, remarks: remarks.filter(Boolean), heard };
}

function row({ station, state, remarks, heard }) {
  return h("a.row", { href: link("map", null, { station }) },
    h("span.what", {}, h("span.title", {}, h("b", {}, station), chip(state, state)), remarks.map((text) => h("small", {}, text))),
    h("small.heard", {}, heard));
}

function chip(state, text) {
  return h("span", { class: `chip ${TONES[state] ?? ""}` }, text);
}
