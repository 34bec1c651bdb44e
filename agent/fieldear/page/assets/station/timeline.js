// Events over time, as stacked bars. A bar is a link to its own stretch.

import { colourOf, dot, h } from "../common/dom.js";
import { clock, count, day, duration } from "../common/format.js";

const DAY_S = 86_400;

export function timelineParts({ since, step_s, bars, counts }, href) {
  const series = Object.entries(counts);
  const sum = (values) => values.reduce((a, b) => a + b, 0);
  const heights = Array.from({ length: bars }, (_, bar) => sum(series.map(([, each]) => each[bar])));
  const tallest = Math.max(...heights);
  const edge = (bar) => new Date(Date.parse(since) + bar * step_s * 1000).toISOString();
  const name = (bar) => (step_s >= DAY_S ? day(edge(bar)) : `${day(edge(bar))} ${clock(edge(bar)).slice(0, 5)}`);
  const column = (height, bar) => {
    if (!height) return h("span");
    const title = `${count(height, "event")} from ${name(bar)}`;
    const pieces = series.filter(([, each]) => each[bar]).map(([detector, each]) =>
      h("i", { style: { height: `${(100 * each[bar]) / tallest}%`, background: colourOf(detector) } }));
    return h("a", { href: href(edge(bar), edge(bar + 1)), title, "aria-label": title, tabindex: -1 }, pieces);
  };
  return [
    h("div.line.wrap", {},
      h("h2", {}, count(sum(heights), "event")),
      h("small.line.wrap.legend.push", {}, series.map(([detector, each]) => h("span", {}, dot(detector), `${detector} ${sum(each).toLocaleString()}`)))),
    h("div.bars", {}, heights.map(column)),
    h("small.line.ends", {}, h("span", {}, name(0)), h("span", {}, `${duration(step_s)} a bar`), h("span", {}, name(bars))),
  ];
}
