// Mercator's projection, which keeps bearings true, and great circles. A place is [latitude, longitude].

const RAD = Math.PI / 180;
const KM_PER_DEGREE = 111.195;
const FARTHEST_DEG = 88;
const SMALLEST_VIEW_DEG = 0.3;
const [COARSEST, FINEST] = [0.5, 200_000];

const turned = (degrees) => degrees - 360 * Math.round(degrees / 360);
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const northing = (latitude) => Math.asinh(Math.tan(clamp(latitude, -FARTHEST_DEG, FARTHEST_DEG) * RAD)) / RAD;

/** The smallest of 1, 2, 5, 10... that is at least `value`. */
export function roundStep(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].find((step) => step * power >= value) * power;
}

export function travel([latitude, longitude], km, bearing_deg) {
  const [from, arc, bearing] = [latitude * RAD, (km / KM_PER_DEGREE) * RAD, bearing_deg * RAD];
  const sine = Math.sin(from) * Math.cos(arc) + Math.cos(from) * Math.sin(arc) * Math.cos(bearing);
  const east = Math.atan2(Math.sin(bearing) * Math.sin(arc) * Math.cos(from), Math.cos(arc) - Math.sin(from) * sine);
  return [Math.asin(sine) / RAD, longitude + east / RAD];
}

export function distanceKm(a, b) {
  const haversine = (degrees) => Math.sin((degrees * RAD) / 2) ** 2;
  const share = haversine(b[0] - a[0]) + Math.cos(a[0] * RAD) * Math.cos(b[0] * RAD) * haversine(b[1] - a[1]);
  return (2 * Math.asin(Math.sqrt(share)) * KM_PER_DEGREE) / RAD;
}

export class View {
  width = 1;
  height = 1;
  /** The centre's longitude and northing, and pixels to a degree. */
  x = 0;
  y = 0;
  scale = 1;

  pixel([latitude, longitude]) {
    return [this.width / 2 + turned(longitude - this.x) * this.scale, this.height / 2 - (northing(latitude) - this.y) * this.scale];
  }

  /** Longitudes run on past 180. */
  place([left, top]) {
    const y = this.y - (top - this.height / 2) / this.scale;
    return [Math.atan(Math.sinh(y * RAD)) / RAD, this.x + (left - this.width / 2) / this.scale];
  }

  kmPerPixel(latitude) {
    return (KM_PER_DEGREE * Math.cos(latitude * RAD)) / this.scale;
  }

  fit(places, margin) {
    const range = (values) => [Math.min(...values), Math.max(...values)];
    const [west, east] = range(places.map((place) => places[0][1] + turned(place[1] - places[0][1])));
    const [south, north] = range(places.map((place) => northing(place[0])));
    [this.x, this.y] = [(west + east) / 2, (south + north) / 2];
    const across = (pixels, degrees) => (pixels - 2 * margin) / Math.max(degrees, SMALLEST_VIEW_DEG);
    this.scale = clamp(Math.min(across(this.width, east - west), across(this.height, north - south)), COARSEST, FINEST);
  }

  pan(right, down) {
    this.x -= right / this.scale;
    this.y = clamp(this.y + down / this.scale, northing(-90), northing(90));
  }

  zoom(factor) {
    this.scale = clamp(this.scale * factor, COARSEST, FINEST);
  }
}
