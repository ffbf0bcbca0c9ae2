// This shows the prediction for the patient in the form, beside any results that the reader has kept.
"use strict";

const KEPT = ["A", "B", "C"];
const model = new Model(values);
const readStratum = values.strata.length ? stratumField() : null;
const readCovariates = values.fields.map(covariateField);
const readStart = values.can_start_late ? startField() : null;
const signed = (value) => (value < -0.005 ? "−" : value > 0.005 ? "+" : "") + Math.abs(value).toFixed(2);

let current = null; // the result for the form, unless a value is refused
let kept = [];

// Return the result for what the form holds, or the reason why there is none.
function predicted() {
  const [stratum, start, covariates] = [readStratum?.(), readStart?.(), readCovariates.map((read) => read())];
  const [fields, patient] = [[stratum, ...covariates, start].filter(Boolean), covariates.map(({ value }) => value)];
  const refused = fields.filter(({ value }) => value === undefined).map(({ label }) => label);
  if (refused.length) return `There is no prediction until this is corrected: ${refused.join(", ")}.`;
  if (patient.every((value) => value === null)) return "There is no prediction while every field is blank.";
  if (!Number.isFinite(model.risk(patient))) return "The model's formula is not defined for these values.";
  const now = values.has_entry ? 0 : (start?.value ?? 0); // Ages stay ages, and other times count from now.
  const [curve, reference] = [patient, model.reference].map((each) =>
    model.curve(each, stratum?.value ?? 0, start?.value ?? null).map(([time, ...risks]) => [time - now, ...risks]),
  );
  return { name: "This patient", style: "own", fields, patient, curve, reference, isFromNow: now > 0 };
}

// Return the time that the reader has chosen, or undefined if the patient's curve does not reach it.
function chosenTime() {
  const times = column(current.curve, 0);
  const outside = `Choose a time after ${forReader(times[0])}, up to ${duration(times.at(-1))}.`;
  const [typed, reason] = parsed(byId("time").value, [0, forReader(times.at(-1))], false, outside);
  const time = typed === undefined || !readAt(current.curve, fromReader(typed)) ? undefined : fromReader(typed);
  mark(byId("time"), time === undefined, time === undefined ? reason || outside : "");
  return time;
}

function chooseTime(time) {
  byId("time").value = forReader(time);
  show();
}

function showAnswers(results, time) {
  const when = time === undefined ? "" : `${current.isFromNow ? "in the next" : "by"} ${duration(time)}`;
  byId("preposition").textContent = current.isFromNow ? "In the next" : "By";
  for (const result of results) {
    const found = time !== undefined && readAt(result.curve, time);
    const card = add(byId("answers"), "div", { class: `answer ${result.style}` });
    add(card, "span", { class: "name" }, result.name);
    add(card, "strong", {}, found ? percent(found.risk) : "–");
    if (found?.lower >= 0) add(card, "span", {}, `95% interval: ${percent(found.lower)} to ${percent(found.upper)}`);
    else if (found) add(card, "span", {}, "No interval can be given.");
    for (const { remark } of result.fields) if (remark) add(card, "p", { class: "remark" }, remark);
    if (result === current) {
      const blanks = result.patient.includes(null) ? ", with blank fields" : "";
      byId("summary").textContent = found ? `Risk ${when}: ${percent(found.risk)}${blanks}` : "";
    } else {
      const button = add(card, "button", { type: "button", "aria-label": `Remove ${result.name}` }, "Remove");
      button.addEventListener("click", () => {
        kept = kept.filter((each) => each !== result);
        show();
        byId("keep").focus();
      });
    }
  }
}

function addHeadings(id, first, results) {
  add(byId(id), "th", {}, first);
  for (const { name, style } of results) add(byId(id), "th", { class: `number ${style}` }, name);
}

function showDifferences(results) {
  addHeadings("compared", "What differs", results);
  current.fields.forEach(({ label }, place) => {
    const texts = results.map(({ fields }) => fields[place].text ?? shown(fields[place].value));
    if (new Set(texts).size === 1) return;
    const row = add(byId("differences"), "tr");
    add(row, "td", {}, label);
    for (const text of texts) add(row, "td", { class: "value" }, text);
  });
  if (byId("differences").children.length) return;
  const hint = "Nothing yet. Change a field to compare.";
  add(add(byId("differences"), "tr"), "td", { colspan: results.length + 1 }, hint);
}

function showRisks(results) {
  const reference = kept.length ? [] : [{ name: "Typical patient", style: "reference", curve: current.reference }];
  addHeadings("columns", byId("preposition").textContent, [...results, ...reference]);
  values.horizons.forEach((time, number) => {
    const own = readAt(current.curve, time);
    if (!own) return;
    const data = { "data-time": time, "data-incidence": own.risk, "data-lower": own.lower, "data-upper": own.upper };
    const row = add(byId("risks"), "tr", data);
    add(row, "td", { class: "time" }, values.horizon_labels[number]);
    for (const { curve, style } of [...results, ...reference]) {
      const [found, cell] = [readAt(curve, time), add(row, "td", { class: "number" })];
      add(cell, "span", { class: style }, found ? percent(found.risk) : "–");
      if (style === "reference" || !(found?.lower >= 0)) continue;
      add(cell, "small", {}, `${percent(found.lower).slice(0, -1)}–${percent(found.upper).slice(0, -1)}`);
    }
  });
}

function showDrivers(patient) {
  const contributions = model.contributions(patient);
  const sizes = contributions.map(Math.abs);
  const widest = Math.max(...sizes, 1);
  byId("drivers").replaceChildren();
  for (const place of [...patient.keys()].sort((first, second) => sizes[second] - sizes[first])) {
    const row = add(byId("drivers"), "tr", { "data-place": place, "data-contribution": contributions[place] });
    add(row, "td", {}, values.labels[place]);
    const cell = add(row, "td", {}, shown(patient[place]));
    add(cell, "small", {}, `typical: ${shown(model.reference[place])}`);
    row.hidden = patient[place] === model.reference[place];
    add(row, "td", { class: "number" }, signed(contributions[place]));
    const bar = add(add(row, "td", { class: "bar" }), "div", { class: contributions[place] > 0 ? "up" : "down" });
    bar.style.width = `${(50 * sizes[place]) / widest}%`;
  }
  const [risk, reference] = [model.risk(patient), model.risk(model.reference)];
  byId("contributions").hidden = patient.every((value, place) => value === model.reference[place]);
  byId("score").dataset.risk = risk;
  byId("score").textContent = `Against the typical patient, the score is ${signed(risk - reference)}.`;
}

function show() {
  for (const id of ["answers", "compared", "differences", "columns", "risks"]) byId(id).replaceChildren();
  byId("result").hidden = byId("reasons").hidden = !current;
  if (!current) return;
  const [results, time] = [[current, ...kept], chosenTime()];
  byId("comparison").hidden = !kept.length;
  byId("keep").disabled = kept.length === KEPT.length;
  showAnswers(results, time);
  showDifferences(results);
  showRisks(results);
  chart.draw({ results, reference: current.reference, time });
}

function update() {
  const found = predicted();
  current = typeof found === "string" ? null : found;
  byId("refusal").textContent = byId("summary").textContent = current ? "" : found;
  if (current) showDrivers(current.patient);
  show();
}

const referenceRisks = values.baselines.map((_, stratum) => model.incidence(model.reference, stratum, null).at(-1));
const chart = new Chart(byId("chart"), Math.max(...referenceRisks), chooseTime);
byId("form").addEventListener("input", update);
byId("form").addEventListener("submit", (event) => event.preventDefault());
byId("time").addEventListener("input", show);
byId("print").addEventListener("click", () => print());
byId("keep").addEventListener("click", () => {
  const letter = KEPT.find((each) => !kept.some(({ style }) => style === each));
  kept.push({ ...current, name: `Kept ${letter}`, style: letter });
  show();
});
chooseTime(values.first_time);
update();
