// Sharp canvases, the colour map, and round numbers for axes.

// Nine even steps along matplotlib's magma, which `--plot` uses.
const MAGMA = [[0, 0, 4], [28, 16, 68], [79, 18, 123], [129, 37, 129], [181, 54, 122], [229, 80, 100], [251, 135, 97], [254, 194, 135], [252, 253, 191]];
export const GRADIENT = `linear-gradient(to right, ${MAGMA.map((rgb) => `rgb(${rgb})`)})`;

const PALETTE = Array.from({ length: 256 }, (_, shade) => {
  const place = (shade / 256) * (MAGMA.length - 1);
  const [low, high] = MAGMA.slice(Math.floor(place));
  return [...low.map((part, i) => part + (high[i] - part) * (place % 1)), shade ? 255 : 0];
});

export function unpack(text) {
  return Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
}

/** An image with row 0 at the bottom. `shadeAt(column, row)` is 1 to 255, or 0 for a blank. */
export function bitmap(columns, rows, shadeAt) {
  const canvas = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
  const image = new ImageData(columns, rows);
  for (let row = 0, at = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++, at += 4) image.data.set(PALETTE[shadeAt(column, rows - 1 - row)], at);
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

export function heatmapBitmap({ columns, rows, cells }) {
  const shades = unpack(cells);
  return bitmap(columns, rows, (column, row) => shades[row * columns + column]);
}

/**
 * Gives a function that paints. `paint(context, width, height, colour)` works in CSS pixels, and runs
 * again when the size or the theme changes. `colour("var(--ink)")` resolves a variable.
 */
export function painter(canvas, signal, paint) {
  const repaint = () => {
    const { clientWidth: width, clientHeight: height } = canvas;
    if (!width) return;
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    const [context, style] = [canvas.getContext("2d"), getComputedStyle(canvas)];
    context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(context, { font: `11px ${style.fontFamily}`, textBaseline: "middle", lineJoin: "round" });
    paint(context, width, height, (variable) => style.getPropertyValue(variable.slice(4, -1)));
  };
  const observer = new ResizeObserver(() => requestAnimationFrame(repaint));
  observer.observe(canvas);
  signal.addEventListener("abort", () => observer.disconnect());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint, { signal });
  return repaint;
}

/** A null breaks the line. */
export function stroke(context, points, dashes = []) {
  context.beginPath();
  points.forEach((point, i) => point && (points[i - 1] ? context.lineTo(...point) : context.moveTo(...point)));
  context.setLineDash(dashes);
  context.stroke();
  context.setLineDash([]);
}

/** Up to about `most` round numbers within a range. */
export function ticks(range, most) {
  const [low, high] = [Math.min(...range), Math.max(...range)];
  const rough = (high - low) / Math.max(3, most);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, i) => (first + i) * step);
}

export function short(value) {
  const thousands = Math.abs(value) >= 1000 && value % 100 === 0;
  const rounded = Number((thousands ? value / 1000 : value).toPrecision(6));
  return `${rounded}${thousands ? "k" : ""}`;
}
