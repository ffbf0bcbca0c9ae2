// This builds the calculator's form, checks what is typed, and shows the prediction. Text only ever becomes text nodes.
"use strict";

const values = JSON.parse(document.getElementById("values").textContent);
const model = new Model(values);
const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const NOT_KNOWN = "not known";
const CHART = { width: 640, height: 270, left: 58, right: 14, top: 10, bottom: 44 };

const byId = (id) => document.getElementById(id);
const shown = (value) => (typeof value === "number" ? String(Number(value.toPrecision(10))) : (value ?? NOT_KNOWN));
const signed = (value) => (value < -0.005 ? "−" : value > 0.005 ? "+" : "") + Math.abs(value).toFixed(2);

function percent(share) {
  if (share < 0.0005) return "<0.1%";
  return share > 0.9995 ? ">99.9%" : `${(100 * share).toFixed(1)}%`;
}

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// Add a labelled control: a list of `choices`, or else a box to type in.
function control(id, label, choices) {
  const row = add(byId("form"), "div", { class: "field" });
  add(row, "label", { for: id }, label);
  const typed = choices ? {} : { type: "text", inputmode: "decimal", placeholder: NOT_KNOWN };
  const input = add(row, choices ? "select" : "input", { id, "aria-describedby": `${id}-hint`, ...typed });
  for (const choice of choices ?? []) add(input, "option", {}, shown(choice));
  return { input, hint: add(row, "small", { id: `${id}-hint` }) };
}

// Each field starts at the reference patient's value, and returns its own: null if blank, and undefined if refused.
function field({ choices, range }, place) {
  const variable = values.variables[place];
  const options = choices && [...choices, null];
  const { input, hint } = control(`covariate-${place}`, values.labels[place], options);
  if (options) input.selectedIndex = Math.max(0, options.indexOf(variable.fill));
  else input.value = shown(variable.fill);
  const start = input.value;
  const isModelled = variable.levels?.includes(BLANK) || variable.terms.some((term) => term.level === BLANK);
  const ifBlank = isModelled ? "As for the patients in whom it was not known." : `Taken as ${shown(variable.fill)}.`;
  const allowed = range ? `${shown(range[0])} to ${shown(range[1])}` : "";

  function typed() {
    const text = input.value.trim();
    if (text === "") return [null, ifBlank];
    if (!NUMBER.test(text)) return [undefined, `Type a number from ${allowed}, with a point for decimals.`];
    const value = text === start ? variable.fill : Number(text);
    if (value < range[0] || value > range[1]) return [undefined, `The model has only seen ${allowed}.`];
    return [value, allowed];
  }

  return () => {
    const chosen = options?.[input.selectedIndex];
    const [value, remark] = options ? [chosen, chosen === null ? ifBlank : ""] : typed();
    input.setAttribute("aria-invalid", value === undefined);
    hint.textContent = remark;
    return value;
  };
}

function roundStep(span, count) {
  const unit = 10 ** Math.floor(Math.log10(span / count));
  return [1, 2, 5, 10].map((each) => each * unit).find((step) => span / step <= count);
}

function drawCurves(times, own, reference) {
  const chart = byId("chart");
  const [start, end] = [times[0], times.at(-1)];
  const highest = Math.max(...own, ...reference, 0.01);
  const rise = roundStep(highest, 5);
  const top = Math.min(1, Math.ceil(highest / rise) * rise);
  const [right, floor] = [CHART.width - CHART.right, CHART.height - CHART.bottom];
  const x = (time) => CHART.left + ((time - start) / (end - start)) * (right - CHART.left);
  const y = (share) => floor - (share / top) * (floor - CHART.top);
  chart.replaceChildren();
  for (let share = 0; share <= top + 1e-9; share += rise) {
    add(chart, "line", { x1: CHART.left, x2: right, y1: y(share), y2: y(share), class: "grid" });
    add(chart, "text", { x: CHART.left - 8, y: y(share) + 4, "text-anchor": "end" }, `${shown(100 * share)}%`);
  }
  const step = roundStep(end - start, 8);
  for (let tick = Math.ceil(start / step); tick <= end / step + 1e-9; tick++) {
    add(chart, "line", { x1: x(tick * step), x2: x(tick * step), y1: floor, y2: floor + 4, class: "grid" });
    add(chart, "text", { x: x(tick * step), y: floor + 18, "text-anchor": "middle" }, shown(tick * step));
  }
  const axis = values.time_unit ? `Time (${values.time_unit})` : "Time";
  add(chart, "text", { x: (CHART.left + right) / 2, y: CHART.height - 4, "text-anchor": "middle" }, axis);
  for (const [name, curve] of Object.entries({ reference, own })) {
    add(chart, "polyline", { class: name, points: curve.map((share, at) => `${x(times[at])},${y(share)}`).join(" ") });
  }
  times.forEach((time, at) => {
    if (values.horizons.includes(time)) add(chart, "circle", { cx: x(time), cy: y(own[at]), r: 3.5 });
  });
}

function showRisks(own, reference, entry) {
  byId("risks").replaceChildren();
  values.horizons.forEach((time, number) => {
    const at = values.times.indexOf(time);
    if (entry !== null && at <= entry) return;
    const row = add(byId("risks"), "tr", { "data-time": time, "data-incidence": own[at] });
    add(row, "td", {}, values.horizon_labels[number]);
    add(row, "td", { class: "number own" }, percent(own[at]));
    if (!values.competes) add(row, "td", { class: "number" }, percent(1 - own[at]));
    add(row, "td", { class: "number" }, percent(reference[at]));
  });
}

function showDrivers(patient) {
  const contributions = model.contributions(patient);
  const sizes = contributions.map(Math.abs);
  const widest = Math.max(...sizes, 0.5);
  byId("drivers").replaceChildren();
  for (const place of [...patient.keys()].sort((first, second) => sizes[second] - sizes[first])) {
    const row = add(byId("drivers"), "tr", { "data-place": place, "data-contribution": contributions[place] });
    for (const text of [values.labels[place], patient[place], model.reference[place]]) add(row, "td", {}, shown(text));
    add(row, "td", { class: "number" }, signed(contributions[place]));
    const bar = add(add(row, "td", { class: "bar" }), "div", { class: contributions[place] > 0 ? "up" : "down" });
    bar.style.width = `${(50 * sizes[place]) / widest}%`;
  }
  const [risk, reference] = [model.risk(patient), model.risk(model.reference)];
  byId("score").dataset.risk = risk;
  byId("score").textContent = `The risk score is ${signed(risk)}, and the reference patient's is ${signed(reference)}.`;
}

function refuse(reason) {
  byId("refusal").textContent = reason;
  byId("result").hidden = Boolean(reason);
  for (const id of ["risks", "chart", "drivers", "score"]) byId(id).replaceChildren();
}

function update() {
  const patient = fields.map((read) => read());
  if (patient.includes(undefined)) return refuse("There is no prediction until the marked values are corrected.");
  if (patient.every((value) => value === null)) return refuse("There is no prediction without any covariate.");
  if (!Number.isFinite(model.risk(patient))) return refuse("The model's formula is not defined for these values.");
  refuse("");
  const [stratum, entry] = [strata?.selectedIndex ?? 0, entries?.selectedIndex ?? null];
  const [own, reference] = [patient, model.reference].map((each) => model.incidence(each, stratum, entry));
  showRisks(own, reference, entry);
  drawCurves(...[values.times, own, reference].map((each) => each.slice(entry ?? 0)));
  showDrivers(patient);
}

const strata = values.strata.length ? control("stratum", values.strata_label, values.strata).input : null;
const entries = values.has_entry ? control("entry", "Free of events at", values.times.slice(0, -1)).input : null;
const fields = values.fields.map(field);
byId("form").addEventListener("input", update);
byId("form").addEventListener("submit", (event) => event.preventDefault());
update();
