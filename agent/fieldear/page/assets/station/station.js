// What the page knows of its station.

import { get } from "../common/api.js";

class Station extends EventTarget {
  /** Undefined before the first answer, and null while there is none. */
  health;

  async load() {
    const { id, sources, detectors, totals } = await get("station");
    Object.assign(this, { id, sources, detectors, totals });
    this.dispatchEvent(new Event("change"));
  }

  setHealth(health) {
    this.health = health;
    this.dispatchEvent(new Event("change"));
  }

  /** Call `listener` now and at each change. */
  follow(signal, listener) {
    this.addEventListener("change", listener, { signal });
    listener();
  }

  /** Those that run, and those that have left events behind. */
  detectorNames() {
    return [...new Set([...Object.keys(this.detectors), ...this.totals.map((row) => row.detector)])];
  }

  labels(detector) {
    return [...new Set(this.totals.filter((row) => !detector || row.detector === detector).map((row) => row.label))].sort();
  }
}

export const station = new Station();
