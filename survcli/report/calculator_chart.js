// This draws the calculator's curves. The reader points at them to read them, and clicks or drags to choose a time.
"use strict";

const MARGIN = { left: 44, right: 12, top: 26, bottom: 40 };
const TOPS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1];
const HEADROOM = 3; // The axis starts with room for this many times the reference patient's risk.
const PRINTED_WIDTH = 480;
const DRAG = 8; // pixels sideways, by which a finger is no longer scrolling the page

function percent(share) {
  if (share < 0.0005) return "<0.1%";
  return share > 0.9995 ? ">99.9%" : `${(100 * share).toFixed(1)}%`;
}

// Return the risk and its bounds at a time, or null where the curve does not reach.
function readAt(curve, time) {
  const times = column(curve, 0);
  const near = times.find((each) => Math.abs(each - time) <= SAME_TIME * time + 1e-9) ?? time;
  if (near <= times[0] || near > times.at(-1)) return null;
  const [risk, lower, upper] = [1, 2, 3].map((at) => interpolated(near, times, column(curve, at)));
  return { risk, lower, upper };
}

function roundStep(span, count) {
  const unit = 10 ** Math.floor(Math.log10(span / count));
  return [1, 2, 5, 10].map((each) => each * unit).find((step) => span / step <= count);
}

// Both axes stay as they are when a field changes, so that a lower risk is always drawn lower.
// The one exception is a curve that would leave the top, for which the axis grows and then stays grown.
class Chart {
  constructor(element, referenceRisk, choose) {
    Object.assign(this, { element, highest: HEADROOM * referenceRisk, pointed: null });
    [this.first, this.last] = [values.times[0], values.times.at(-1)];
    this.step = roundStep((this.last - this.first) / values.time_size, 100);
    const point = (time) => this.draw({ pointed: time });
    element.addEventListener("pointerdown", (event) => (this.pressedAt = event.clientX));
    element.addEventListener("pointermove", (event) => {
      if (event.buttons && Math.abs(event.clientX - this.pressedAt) > DRAG) choose(this.timeOf(event));
      point(event.buttons ? null : this.timeOf(event));
    });
    element.addEventListener("pointerleave", () => point(null));
    element.addEventListener("click", (event) => choose(this.timeOf(event)));
    element.addEventListener("keydown", (event) => {
      const steps = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, Home: -1e3, End: 1e3 }[event.key];
      if (!steps) return;
      event.preventDefault();
      choose(this.rounded((this.time ?? this.first) + steps * this.step * values.time_size));
    });
    addEventListener("resize", () => this.draw());
    addEventListener("beforeprint", () => this.draw({ isPrinted: true, pointed: null }));
    addEventListener("afterprint", () => this.draw({ isPrinted: false }));
  }

  // Return the nearest round time that the patient's curve reaches.
  rounded(time) {
    const [step, times] = [this.step * values.time_size, column(this.results[0].curve, 0)];
    const steps = clip(Math.round(time / step), Math.floor(times[0] / step + 0.1) + 1, times.at(-1) / step + 1e-9);
    return fromReader(Math.floor(steps) * this.step);
  }

  timeOf(event) {
    const share = (event.clientX - this.element.getBoundingClientRect().left - MARGIN.left) / this.span;
    return this.rounded(this.first + share * (this.last - this.first));
  }

  x(time) {
    return MARGIN.left + ((time - this.first) / (this.last - this.first)) * this.span;
  }

  y(share) {
    return this.floor - (Math.min(share, this.top) / this.top) * (this.floor - MARGIN.top);
  }

  // The `changes` may give the `results`, the `reference` curve, the chosen `time` and the `pointed` one.
  draw(changes = {}) {
    const { element, results, reference } = Object.assign(this, changes);
    if (!results) return;
    const width = this.isPrinted ? PRINTED_WIDTH : element.clientWidth || PRINTED_WIDTH;
    const height = this.isPrinted ? 210 : clip(0.5 * width, 240, 300);
    this.highest = Math.max(this.highest, ...results.map(({ curve }) => curve.at(-1)[1]));
    this.top = TOPS.find((top) => top >= this.highest) ?? 1;
    [this.span, this.floor] = [width - MARGIN.left - MARGIN.right, height - MARGIN.bottom];
    element.setAttribute("viewBox", `0 0 ${width} ${height}`);
    element.replaceChildren();
    this.drawAxes();
    const points = (curve, at) => curve.map((point) => `${this.x(point[0])},${this.y(point[at])}`);
    for (const { curve, style } of results) {
      const stretches = [[]]; // The band breaks where there is no interval.
      for (const point of curve) Number.isFinite(point[2]) ? stretches.at(-1).push(point) : stretches.push([]);
      for (const own of stretches.filter((each) => each.length)) {
        add(element, "polygon", { class: style, points: [...points(own, 2), ...points(own, 3).reverse()].join(" ") });
      }
    }
    for (const { curve, style } of [{ curve: reference, style: "reference" }, ...results.toReversed()]) {
      add(element, "polyline", { class: style, points: points(curve, 1).join(" ") });
    }
    this.drawReading(this.pointed ?? this.time);
  }

  drawAxes() {
    const { element, floor, first, last } = this;
    const [right, size] = [this.x(last), values.time_size];
    for (let share = 0; share <= this.top + 1e-9; share += roundStep(this.top, 5)) {
      const y = this.y(share);
      add(element, "line", { x1: MARGIN.left, x2: right, y1: y, y2: y, class: "grid" });
      add(element, "text", { x: MARGIN.left - 6, y: y + 4, "text-anchor": "end" }, `${shown(100 * share)}%`);
    }
    const step = size * roundStep((last - first) / size, this.span / 48);
    for (let tick = Math.ceil(first / step - 1e-9); tick <= last / step + 1e-2; tick++) {
      const x = this.x(tick * step);
      add(element, "line", { x1: x, x2: x, y1: floor, y2: floor + 4, class: "grid" });
      add(element, "text", { x, y: floor + 17, "text-anchor": "middle" }, shown((tick * step) / size));
    }
    const title = values.axis + (this.results.some((each) => each.isFromNow) ? ", from now" : "");
    add(element, "text", { x: (MARGIN.left + right) / 2, y: floor + 35, "text-anchor": "middle" }, title);
  }

  // Mark a time, and write each curve's risk there above the chart.
  drawReading(time) {
    const { element } = this;
    if (time === undefined) return;
    const x = this.x(time);
    add(element, "line", { x1: x, x2: x, y1: MARGIN.top - 6, y2: this.floor, class: "cursor" });
    const share = (x - MARGIN.left) / this.span;
    const text = add(element, "text", { y: 13, class: "reading" }, `${duration(time)}:`);
    for (const { curve, style } of this.results) {
      const found = readAt(curve, time);
      if (!found) continue;
      add(element, "circle", { cx: x, cy: this.y(found.risk), r: 4.5, class: style });
      add(text, "tspan", { class: style }, ` ${percent(found.risk)}`);
    }
    text.setAttribute("x", x - share * text.getComputedTextLength());
    const spoken = { min: this.first, max: this.last, now: time };
    for (const [name, value] of Object.entries(spoken)) element.setAttribute(`aria-value${name}`, forReader(value));
    element.setAttribute("aria-valuetext", text.textContent);
  }
}
