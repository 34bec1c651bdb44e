// Draws a Panel, as fieldear/plot.py does with matplotlib.

import { h } from "../common/dom.js";
import { GRADIENT, heatmapBitmap, painter, short, stroke, ticks } from "./canvas.js";

const MARGIN = { left: 46, right: 8, top: 8, bottom: 34 };
const BARE = { left: 0, right: 0, top: 4, bottom: 0 };
const ON_HEATMAP = ["#4ce0ff", "#8dff9a", "#ffffff"];
const SERIES = 6;
const MAX_LEGEND = 6;
const MAX_LABELLED_SPANS = 12;
const TIME_AXIS = "Time (s)";

/** Gives {node, mark}. On a time axis `mark(seconds)` moves the playhead, and a tap calls `seek`. */
export function panelView(panel, signal, seek) {
  const { heatmap, traces } = panel;
  const labels = [...new Set(traces.map((trace) => trace.label))];
  const tint = (label) => `var(--series-${labels.indexOf(label) % SERIES})`;
  const bright = (label) => ON_HEATMAP[labels.indexOf(label) % ON_HEATMAP.length];
  const picture = heatmap?.cells && heatmapBitmap(heatmap);
  const canvas = h("canvas", { role: "img", "aria-label": panel.title });
  const playhead = h("i.playhead", { hidden: true });
  let frame = null;

  painter(canvas, signal, (context, width, height, colour) => {
    const drawAxes = panel.shape === "rose" ? rose : axes;
    frame = drawAxes(context, width, height, colour, panel);
    if (picture && frame.box) drawHeatmap(context, frame, heatmap, picture);
    if (frame.box) drawSpans(context, frame, colour, panel);
    for (const trace of traces) drawTrace(context, frame, trace, heatmap ? bright(trace.label) : colour(tint(trace.label)));
  });

  const timed = panel.x_label === TIME_AXIS && panel.shape !== "rose";
  if (timed) canvas.addEventListener("click", (event) => seek(frame.xAt(event.offsetX)));
  const mark = (seconds) => {
    if (!timed || !frame) return;
    const [[x], box] = [frame.place(seconds, 0), frame.box];
    playhead.hidden = !(seconds > 0 && x >= box.x && x <= box.x + box.width);
    Object.assign(playhead.style, { left: `${x - 1}px`, top: `${box.y}px`, height: `${box.height}px` });
  };

  const legend = labels.length > MAX_LEGEND ? [] : labels.filter(Boolean).map((label) =>
    h("span", {}, h("i.dot", { style: { background: heatmap ? bright(label) : tint(label) } }), label));
  const caption = h("figcaption.line.wrap", {}, h("h3", {}, panel.title),
    h("small.line.wrap.legend.push", {}, legend, heatmap && colourScale(heatmap)));
  const shape = ["square", "rose"].includes(panel.shape) ? panel.shape : "wide";
  return { node: h(`figure.panel.${shape}${heatmap ? ".picture" : ""}`, {}, caption, h("div.plot", {}, canvas, playhead)), mark };
}

function colourScale({ limits, label }) {
  const [low, high] = limits.map((limit) => short(Number(limit.toPrecision(2))));
  return h("span", {}, low, h("i.scale", { style: { background: GRADIENT } }), `${high} ${label}`);
}

function extent(panel, axis, padding) {
  const given = panel[`${axis}_range`] ?? panel.heatmap?.[`${axis}_range`];
  if (given && given[0] !== given[1]) return given;
  let [low, high] = [Infinity, -Infinity];
  for (const value of given ?? panel.traces.flatMap((trace) => trace[axis])) {
    if (value !== null) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  if (low > high) return [0, 1];
  const spare = low === high ? Math.abs(low) / 2 || 1 : (high - low) * padding;
  return [low - spare, high + spare];
}

/** Draws the axes, clips to them, and gives {place, xAt, box}. */
function axes(context, width, height, colour, panel) {
  const bare = panel.heatmap && !panel.x_label && !panel.y_label;
  const margin = bare ? BARE : MARGIN;
  const box = { x: margin.left, y: margin.top, width: width - margin.left - margin.right, height: height - margin.top - margin.bottom };
  const [xs, ys] = [extent(panel, "x", 0), extent(panel, "y", 0.06)];
  const [right, bottom] = [box.x + box.width, box.y + box.height];
  const place = (x, y) => [box.x + ((x - xs[0]) / (xs[1] - xs[0])) * box.width, bottom - ((y - ys[0]) / (ys[1] - ys[0])) * box.height];
  Object.assign(context, { strokeStyle: colour("var(--line)"), fillStyle: colour("var(--faint)"), textAlign: "right" });
  if (!bare) {
    for (const tick of ticks(ys, Math.min(8, box.height / 22))) {
      const [, y] = place(0, tick);
      stroke(context, [[box.x - 3, y], [right, y]]);
      context.fillText(short(tick), box.x - 5, y, MARGIN.left - 18);
    }
    context.textAlign = "center";
    for (const tick of ticks(xs, box.width / 50)) {
      const [x] = place(tick, 0);
      stroke(context, [[x, box.y], [x, bottom + 3]]);
      const half = context.measureText(short(tick)).width / 2;
      context.fillText(short(tick), Math.min(x, width - half), bottom + 11);
    }
    context.fillText(panel.x_label, box.x + box.width / 2, height - 7, box.width);
    context.rotate(-Math.PI / 2);
    context.fillText(panel.y_label, -box.y - box.height / 2, 6, box.height + 2 * box.y);
    context.rotate(Math.PI / 2);
  }
  context.beginPath();
  context.rect(box.x, box.y, box.width, box.height);
  context.clip();
  return { place, box, xAt: (pixel) => xs[0] + ((pixel - box.x) / box.width) * (xs[1] - xs[0]) };
}

/** x is degrees clockwise from north, and y is the radius. */
function rose(context, width, height, colour, panel) {
  const radii = panel.y_range ?? [0, extent(panel, "y", 0.06)[1]];
  const outer = Math.min(width, height) / 2 - 20;
  const polar = (degrees, pixels) => [width / 2 + pixels * Math.sin((degrees * Math.PI) / 180), height / 2 - pixels * Math.cos((degrees * Math.PI) / 180)];
  const reach = (radius) => Math.max(0, (radius - radii[0]) / (radii[1] - radii[0])) * outer;
  const circle = (pixels) => {
    context.beginPath();
    context.arc(width / 2, height / 2, pixels, 0, 2 * Math.PI);
    context.stroke();
  };
  Object.assign(context, { strokeStyle: colour("var(--line)"), fillStyle: colour("var(--faint)"), textAlign: "center" });
  ["N", "NE", "E", "SE", "S", "SW", "W", "NW"].forEach((name, i) => {
    stroke(context, [polar(0, 0), polar(i * 45, outer)]);
    context.fillText(name, ...polar(i * 45, outer + 12));
  });
  for (const tick of ticks(radii, 5).filter(reach)) {
    circle(reach(tick));
    context.fillText(short(tick), ...polar(22.5, reach(tick) - 8));
  }
  context.textAlign = "left";
  context.fillText(panel.y_label, 0, height - 7, width / 2 - 12);
  circle(outer);
  context.clip();
  return { place: (degrees, radius) => polar(degrees, reach(radius)) };
}

function drawHeatmap(context, { place }, { x_range: xs, y_range: ys }, picture) {
  const [[left, top], [right, bottom]] = [place(xs[0], ys[1]), place(xs[1], ys[0])];
  context.save();
  context.transform(right - left, 0, 0, bottom - top, left, top); // Either axis may run backwards.
  context.imageSmoothingQuality = "high";
  context.drawImage(picture, 0, 0, 1, 1);
  context.restore();
}

function drawSpans(context, { place, box }, colour, { spans, heatmap }) {
  for (const { range, label } of spans) {
    const [left, right] = range.map((x) => place(x, 0)[0]);
    context.fillStyle = heatmap ? ON_HEATMAP[0] : colour("var(--accent)");
    context.globalAlpha = heatmap ? 1 : 0.14;
    context.fillRect(left, box.y, Math.max(2, right - left), heatmap ? 4 : box.height);
    context.globalAlpha = 1;
    if (!heatmap || !label || spans.length > MAX_LABELLED_SPANS) continue;
    const width = context.measureText(label).width + 8;
    const x = Math.max(box.x, Math.min(left, box.x + box.width - width));
    Object.assign(context, { fillStyle: "#000a", textAlign: "left" });
    context.fillRect(x, box.y + 4, width, 16);
    context.fillStyle = "#fff";
    context.fillText(label, x + 4, box.y + 12);
  }
}

function drawTrace(context, { place }, { x, y, style }, colour) {
  const points = x.map((each, i) => (each === null || y[i] === null ? null : place(each, y[i])));
  Object.assign(context, { strokeStyle: colour, fillStyle: colour, lineWidth: points.length > 600 ? 1 : 1.6 });
  if (style !== "points") return stroke(context, points, style === "dashed" ? [5, 4] : []);
  const radius = points.length > 200 ? 1.6 : 3;
  for (const point of points.filter(Boolean)) {
    context.beginPath();
    context.arc(...point, radius, 0, 2 * Math.PI);
    context.fill();
  }
}
