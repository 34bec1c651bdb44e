// The latest health of the hub and its stations, for whichever tab is open.

export const AILING = ["silent", "offline", "unwell"];
export const TONES = { silent: "bad", offline: "warn", unwell: "warn", ok: "good" };

class Fleet extends EventTarget {
  health = null;

  set(health) {
    this.health = health;
    this.dispatchEvent(new Event("change"));
  }

  /** Call `draw` now, and at each report until `signal` aborts. */
  follow(signal, draw) {
    this.addEventListener("change", draw, { signal });
    draw();
  }
}

export const fleet = new Fleet();
