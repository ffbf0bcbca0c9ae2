// This repeats survcli's prediction for one patient, from the values that evaluation/predictors/calculator.py gathers.
// A patient is an array with a number, a level or null for each covariate.
"use strict";

const BLANK = "(missing)";
const ACTIVATIONS = {
  none: (z) => z,
  relu: (z) => Math.max(z, 0),
  selu: (z) => 1.0507009873554805 * (z > 0 ? z : 1.6732632423543772 * Math.expm1(z)),
  sigmoid: (z) => 1 / (1 + Math.exp(-z)),
  silu: (z) => z / (1 + Math.exp(-z)),
  smooth_abs: (z) => Math.hypot(z, 1) - 1,
};
const OPERATIONS = {
  add: (value, operand) => value + operand,
  multiply: (value, operand) => value * operand,
  power: Math.pow,
  min: Math.min,
  max: Math.max,
  log: Math.log,
  exp: Math.exp,
};

const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const dot = (weights, inputs, first = 0) => sum(weights.map((each, at) => each * inputs[first + at]));
const column = (rows, at) => rows.map((row) => row[at]);
const logLog = (incidence) => Math.log(-Math.log1p(-Math.min(incidence, 1 - 1e-15)));
const clip = (value, low, high) => Math.min(Math.max(value, low), high);

// Return the value of a number, or the indicator of a level, as data/encoder.py does before standardising.
function unscaled(variable, value, level) {
  if (variable.levels === null) return level === BLANK ? Number(value === null) : (value ?? variable.fill);
  return Number(level === (value ?? (variable.levels.includes(BLANK) ? BLANK : variable.fill)));
}

// Return one factor of a formula's column, as data/design.py does. It is NaN outside a transformation's domain.
function factorOf(factor, variable, given) {
  let value = unscaled(variable, given, factor.level);
  for (const step of factor.steps) {
    value = OPERATIONS[step.operation](value, step.operand);
    if (!Number.isFinite(value)) return NaN;
  }
  if (!factor.knots.length) return value;
  const own = factor.knots[factor.basis];
  const [beforeLast, last] = factor.knots.slice(-2);
  const cube = (knot) => Math.max(value - knot, 0) ** 3;
  const tail = (cube(last) * (beforeLast - own) - cube(beforeLast) * (last - own)) / (last - beforeLast);
  return (cube(own) + tail) / (last - factor.knots[0]) ** 2;
}

function interpolated(value, knots, heights) {
  const next = knots.findIndex((knot) => knot > value);
  if (next <= 0) return heights[next === 0 ? 0 : heights.length - 1];
  if (value === knots[next - 1]) return heights[next - 1];
  const share = (value - knots[next - 1]) / (knots[next] - knots[next - 1]);
  return heights[next - 1] + share * (heights[next] - heights[next - 1]);
}

// Return the views of the terms, one view after another, as data/embedding.py does.
function embedded({ clip: limit, knots, scores, edges, center, scale, ranked, ramped }, terms) {
  const views = [
    ...terms.map((value) => value / Math.sqrt(1 + (value / limit) ** 2)),
    ...ranked.map((term, at) => interpolated(terms[term], knots[at], scores[at])),
  ];
  for (let ramp = 1; ramp < (edges[0]?.length ?? 0); ramp++) {
    ramped.forEach((term, at) => {
      const [start, end] = edges[at].slice(ramp - 1);
      views.push(end > start ? clip((terms[term] - start) / (end - start), 0, 1) : 0);
    });
  }
  return views.map((view, at) => (view - center[at]) / scale[at]);
}

function unpacked(layer) {
  const bytes = new DataView(Uint8Array.from(atob(layer.weights), (character) => character.charCodeAt(0)).buffer);
  const weights = Float64Array.from({ length: bytes.byteLength / 4 }, (_, at) => bytes.getFloat32(4 * at, true));
  return { weights, shifts: layer.shifts, activation: ACTIVATIONS[layer.activation] };
}

// A first layer reads only as many of the inputs as it has weights for.
function throughLayer(inputs, { weights, shifts, activation }) {
  const width = weights.length / shifts.length;
  return shifts.map((total, unit) => {
    for (let at = 0; at < width; at++) total += weights[unit * width + at] * inputs[at];
    return activation(total);
  });
}

// Return the incidence of the first cause before the first step and after each, as losses/competing.py does.
function incidenceAlong(path, productLimit) {
  const incidence = [0];
  let free = 1;
  path.forEach((hazards, at) => {
    const steps = hazards.map((hazard, cause) => hazard - (at ? path[at - 1][cause] : 0));
    const total = sum(steps);
    const failing = productLimit ? Math.min(total, 1) : -Math.expm1(-total);
    incidence.push(incidence[at] + (total > 0 ? (free * failing * steps[0]) / total : 0));
    free *= 1 - failing;
  });
  return incidence;
}

// Return the log of a patient's average hazard ratio over the intervals, as losses/time_varying.py does.
function averageLogRatio(logRatios, { hazards, observable }) {
  const ratios = logRatios.map((each) => Math.exp(clip(each, -30, 30)));
  const own = ratios.map((ratio, at) => ratio * hazards[at]);
  const weights = own.map((hazard, at) => observable[at] * Math.exp(-sum(own.slice(0, at))) * -Math.expm1(-hazard));
  return Math.log(sum(weights) / sum(weights.map((weight, at) => weight / ratios[at])));
}

class Model {
  constructor(values) {
    this.values = values;
    this.networks = values.networks.map(({ share, layers }) => ({ share, layers: layers.map(unpacked) }));
    this.places = new Map(values.variables.map((variable, place) => [variable.name, place]));
    this.reference = values.variables.map((variable) => variable.fill);
    this.referenceRatios = this.logRatios(this.reference);
    this.refits = values.refits.map((refit) => new Model({ ...values, ...refit, refits: [] }));
  }

  inputs(patient) {
    const { variables, formula, embedding, limit } = this.values;
    if (formula) {
      return formula.map((term) => {
        const product = term.factors.reduce((sofar, factor) => {
          const place = this.places.get(factor.variable);
          return sofar * factorOf(factor, variables[place], patient[place]);
        }, 1);
        return (product - term.center) / term.scale;
      });
    }
    const terms = variables.flatMap((variable, place) =>
      variable.terms.map((term) => (unscaled(variable, patient[place], term.level) - term.center) / term.scale),
    );
    if (limit) return terms.map((term) => clip(term, -limit, limit));
    return embedding ? embedded(embedding, terms) : terms;
  }

  outputs(patient) {
    const { linear, bias } = this.values;
    const inputs = this.inputs(patient);
    const outputs = linear.map((weights, at) => bias[at] + dot(weights, inputs));
    for (const { share, layers } of this.networks) {
      layers.reduce(throughLayer, inputs).forEach((output, at) => (outputs[at] += share * output));
    }
    return outputs;
  }

  // Return the log hazards [causes][intervals], up to a constant. Proportional hazards have one interval.
  logRatios(patient) {
    const outputs = this.outputs(patient);
    return this.values.effects.map(({ first, ratios }) => ratios.map((weights) => dot(weights, outputs, first)));
  }

  // Turn the reference patient's cumulative hazards [steps][causes] into this patient's, counted from `entry`.
  // `starts` [causes][intervals] holds the reference patient's at the start of each interval.
  hazards(patient, rows, starts, entry) {
    const ratios = this.logRatios(patient).map((own, cause) =>
      own.map((score, at) => Math.exp(clip(score - this.referenceRatios[cause][at], -300, 300))),
    );
    const since = (hazard, cause) =>
      starts[cause].map((start, at) => {
        const end = Math.min(hazard, starts[cause][at + 1] ?? Infinity);
        return Math.max(end - Math.max(start, entry?.[cause] ?? 0), 0);
      });
    return rows.map((row) => row.map((hazard, cause) => dot(ratios[cause], since(hazard, cause))));
  }

  risk(patient) {
    const { effects, risk_path: path, risk_starts: starts } = this.values;
    if (effects[0].averaging && !path) return averageLogRatio(this.logRatios(patient)[0], effects[0].averaging);
    if (!path) return dot(effects[0].risk, this.outputs(patient));
    const incidence = incidenceAlong(this.hazards(patient, path, starts), false).at(-1);
    return logLog(Math.max(incidence, 1e-300));
  }

  // Return the value at a time, of a quantity that has a row of values for each of the times.
  rowAt(time, rows) {
    return rows[0].map((_, at) => interpolated(time, this.values.times, column(rows, at)));
  }

  // Return the probability of the event by each of the times, for one who is free of events at `start`, if not null.
  // Unless it is `exact`, competing hazards are integrated over the times alone, as those of a refit are.
  incidence(patient, stratum, start, exact = true) {
    const { hazards, starts, path, marks } = this.values.baselines[stratum];
    const before = start === null ? null : this.rowAt(start, hazards);
    if (!(path && exact)) return incidenceAlong(this.hazards(patient, hazards, starts, before), false).slice(1);
    const along = incidenceAlong(this.hazards(patient, path, starts, before), this.values.product_limit);
    return marks.map((mark) => along[mark]);
  }

  // Return how far the interval reaches below and above at each of the times, on the scale of log(−log(1 − F)).
  // It is NaN where there is none. This follows evaluation/predictors/intervals.py and refits.py.
  margins(patient, stratum, start) {
    const { times, quantile, rare, unseen, variables } = this.values;
    const { sums, borrows } = this.values.baselines[stratum];
    const isUnknown = (value, place) => value === null || rare[variables[place].name]?.includes(value);
    if (!(sums || this.refits.length) || patient.some(isUnknown)) return times.map(() => [NaN, NaN]);
    const moments = sums ? this.byDeltaMethod(patient, sums, start) : this.byRefits(patient, stratum, start);
    const borrowed = times.findIndex((time, at) => borrows[at] && time > (start ?? -1));
    const isUnseen = (time) => unseen.filter((end) => end < time).length % 2 === 1;
    return moments.map(([centre, variance], at) => {
      const isGuessed = (at >= borrowed && borrowed >= 0) || isUnseen(times[at]) || isUnseen(start ?? 0);
      const reach = isGuessed || !Number.isFinite(variance) ? NaN : quantile * variance ** 0.5;
      return [Math.min(centre - reach, 0), Math.max(centre + reach, 0)];
    });
  }

  // These two return the interval's centre and variance at each of the times.
  byDeltaMethod(patient, sums, start) {
    const [x, before] = [this.inputs(patient), start === null ? [] : this.rowAt(start, sums)];
    return sums.map((row) => {
      const [hazard, squares, ...means] = row.map((value, at) => value - (before[at] ?? 0));
      const distance = means.map((mean, at) => (x[at] ?? 0) - mean / hazard);
      return [0, squares / hazard ** 2 + dot(distance, this.values.covariance.map((each) => dot(each, distance)))];
    });
  }

  byRefits(patient, stratum, start) {
    const [own, ...refits] = [this, ...this.refits].map((each) => each.incidence(patient, stratum, start, false));
    return own.map((share, at) => {
      const distances = refits.map((refit) => logLog(refit[at]) - logLog(share));
      const centre = this.values.is_unpenalised ? sum(distances) / refits.length : 0;
      return [centre, sum(distances.map((each) => (each - centre) ** 2)) / refits.length];
    });
  }

  // Return the points of a patient's curve, which are rows of a time, the risk, and its interval's bounds or NaN.
  curve(patient, stratum, start) {
    const margins = this.margins(patient, stratum, start);
    const points = this.incidence(patient, stratum, start).map((risk, at) => {
      return [this.values.times[at], risk, ...margins[at].map((margin) => 1 - (1 - risk) ** Math.exp(margin))];
    });
    return start === null ? points : [[start, 0, NaN, NaN], ...points.filter(([time]) => time > start)];
  }

  // Return the Shapley values against the reference patient, as evaluation/predictors/contributions.py does.
  contributions(patient) {
    const { orders } = this.values;
    const totals = patient.map(() => 0);
    if (orders) {
      for (const order of orders) {
        const mixed = [...this.reference];
        let before = this.risk(mixed);
        for (const place of order.filter((each) => patient[each] !== mixed[each])) {
          mixed[place] = patient[place];
          const after = this.risk(mixed);
          totals[place] += (after - before) / orders.length;
          before = after;
        }
      }
      return totals;
    }
    const count = patient.length;
    const sets = Array.from({ length: 2 ** count }, (_, set) => patient.map((_, place) => (set >> place) & 1));
    const risks = sets.map((set) => this.risk(set.map((own, place) => (own ? patient : this.reference)[place])));
    const shares = [1 / count];
    for (let size = 1; size < count; size++) shares.push((shares[size - 1] * size) / (count - size));
    sets.forEach((set, number) =>
      set.forEach((own, place) => {
        if (!own) totals[place] += shares[sum(set)] * (risks[number + 2 ** place] - risks[number]);
      }),
    );
    return totals;
  }
}
