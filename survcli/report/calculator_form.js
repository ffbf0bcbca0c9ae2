// This builds the calculator's form, and checks what is typed. Text only ever becomes text nodes.
"use strict";

const values = JSON.parse(document.getElementById("values").textContent);
const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const THOUSANDS = /^[+-]?[1-9]\d{0,2},\d{3}$/;
const NOT_KNOWN = "not known";
const AS_AT_THE_START = "Give the other fields as they were at the start, and not as they are now.";

const byId = (id) => document.getElementById(id);
const shown = (value) => (typeof value === "number" ? String(Number(value.toPrecision(7))) : (value ?? NOT_KNOWN));

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// Times are in the data's unit, and the reader's are these divided by the scale's size, such as years for days.
// A year is not a whole number of days, so that 1,825 days are 5 years to the reader, and the other way round.
const SAME_TIME = values.time_size === 1 ? 1e-12 : 1e-3;

function forReader(time) {
  const number = time / values.time_size;
  const round = Math.round(2 * number) / 2;
  if (Math.abs(number - round) <= SAME_TIME * number) return round;
  return Number(number.toPrecision(values.time_size > 1 ? 4 : 7));
}

function duration(time) {
  if (!values.time_unit) return `time ${forReader(time)}`;
  return `${forReader(time)} ${forReader(time) === 1 ? values.time_unit.slice(0, -1) : values.time_unit}`;
}

function fromReader(number) {
  const time = number * values.time_size;
  return values.times.find((each) => Math.abs(each - time) <= SAME_TIME * time) ?? time;
}

// Return the number that was typed, or undefined with the reason. 1,500 may be 1.5 or 1500, unless only one can be.
function parsed(text, [lowest, highest], isWhole, outside) {
  const plain = text.trim().replace("−", "-");
  const readings = [plain.replace(",", "."), ...(THOUSANDS.test(plain) ? [plain.replace(",", "")] : [])];
  if (!NUMBER.test(readings[0])) return [undefined, "Type a number."];
  const inside = readings.map(Number).filter((value) => lowest <= value && value <= highest);
  const possible = inside.filter((value) => !isWhole || Number.isInteger(value));
  if (possible.length > 1) return [undefined, `Type ${possible.join(" or ")}.`];
  return possible.length ? [possible[0], ""] : [undefined, inside.length ? "Type a whole number." : outside];
}

function mark(input, isRefused, hint) {
  input.setAttribute("aria-invalid", isRefused);
  byId(`${input.id}-hint`).textContent = hint;
}

// Add a labelled control: a list of `choices`, or else a box to type in. A phone's keypad of digits has no minus.
function control(id, label, choices, lowest = 0) {
  const row = add(byId("form"), "div", { class: "field" });
  add(row, "label", { for: id }, label);
  const typed = choices ? {} : { type: "text", inputmode: lowest < 0 ? "text" : "decimal", placeholder: NOT_KNOWN };
  const input = add(row, choices ? "select" : "input", { id, "aria-describedby": `${id}-hint`, ...typed });
  for (const choice of choices ?? []) add(input, "option", {}, choice);
  add(row, "small", { id: `${id}-hint` });
  return input;
}

// Each field is a function that returns its `label`, its `value` and any `remark` to show beside the risk.
// The value is null if blank, and undefined if refused. A covariate's starts at the reference patient's.
function covariateField({ choices, range, is_whole: isWhole, is_year: isYear }, place) {
  const [variable, label] = [values.variables[place], values.labels[place]];
  const last = range?.[1] ?? choices.at(-1);
  const options = choices && [...choices, null];
  const names = options?.map((each) => shown(each) + (isYear && each === last ? " or later" : ""));
  const input = control(`covariate-${place}`, label, names, range?.[0]);
  if (options) input.selectedIndex = Math.max(0, options.indexOf(variable.fill));
  else input.value = shown(isWhole ? Math.round(variable.fill) : variable.fill);
  const isModelled = variable.levels?.includes(BLANK) || variable.terms.some((term) => term.level === BLANK);
  const ifBlank = isModelled ? "as for the patients in whom it was not known" : `taken as ${shown(variable.fill)}`;
  const allowed = range ? `${shown(range[0])} to ${shown(range[1])}` : "";

  function read() {
    if (options) return [options[input.selectedIndex], ""];
    if (!input.value.trim()) return [null, allowed];
    if (input.value === shown(variable.fill) && !isWhole) return [variable.fill, allowed];
    const limits = [range[0], isYear ? Math.max(last, new Date().getFullYear() + 1) : last];
    const [value, reason] = parsed(input.value, limits, isWhole, `The model has only seen ${allowed}.`);
    return [value, reason || allowed + (isYear ? ", or later" : "")];
  }

  return () => {
    const [value, hint] = read();
    mark(input, value === undefined, hint);
    if (value === null) return { label, value, remark: `${label} is blank, and is ${ifBlank}.` };
    if (isYear && value >= last + (options ? 0 : 1)) {
      const remark = `${label} is taken as ${last}, the last year that the model saw. Risks may have changed since.`;
      return { label, value: last, remark };
    }
    const isRare = values.rare[variable.name]?.includes(value);
    const remark = `The model saw few events with ${label} ${shown(value)}, so the true risk may be far from this.`;
    return { label, value, remark: isRare && remark };
  };
}

function stratumField() {
  const input = control("stratum", values.strata_label, values.strata);
  return () => ({ label: values.strata_label, value: input.selectedIndex, text: input.value });
}

// This asks how long the patient has been free of events. Its value is null for one who has just begun.
function startField() {
  const unit = values.time_unit ? ` (${values.time_unit})` : "";
  const label = (values.has_entry ? "Free of events at" : "Already free of events for") + unit;
  const limits = [values.times[0], values.times.at(-2)].map(forReader);
  const allowed = limits.join(" to ");
  const input = control("start", label);
  input.value = input.placeholder = shown(limits[0]);
  return () => {
    const [typed, reason] = parsed(input.value.trim() || input.placeholder, limits, false, `Type ${allowed}.`);
    mark(input, typed === undefined, reason || allowed);
    const value = typed === 0 && !values.has_entry ? null : typed && fromReader(typed);
    return { label, value, text: shown(typed), remark: value && !values.has_entry && AS_AT_THE_START };
  };
}
