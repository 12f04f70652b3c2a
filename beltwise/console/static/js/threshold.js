// What the draft would cost: the headline figures, the charts and the confusion matrix.

import { $, count, draw, el, fill, number, percent, small, tile } from "./page.js";

function estimateTile(title, { value, low, high }, format, detail) {
  if (value === null) return tile(title, null, "No labels to go by");
  return tile(title, format(value), `95%: ${format(low)} to ${format(high)}`, detail);
}

export function showFigures(view) {
  const { figures, controls, policy } = view;
  const shift = $("throughput").valueAsNumber * $("hours").valueAsNumber || 0;
  const perShift = (share) => number(share * shift);
  const ejected = 1 - figures.yield.value;
  const isCapped = policy.max_miss || policy.max_false_alarm;
  const inForce = view.is_changed && !isCapped && view.cost_in_force !== null;
  const { false_alarm: falseAlarm, lost } = figures;
  fill(
    "tiles",
    estimateTile(isCapped ? "Errors per shift" : "Cost per shift", figures.cost, perShift,
      inForce ? `${perShift(view.cost_in_force)} if left as it is` : `${number(figures.cost.value)} per item`),
    estimateTile("Good items lost per shift", lost, perShift,
      falseAlarm.value !== null && `${percent(falseAlarm.value)} false alarms`),
    estimateTile(`Misses of ${controls.target}`, figures.miss, percent, `${perShift(figures.miss.value * controls.prior)} per shift`),
    estimateTile("Outgoing defects", figures.outgoing, (share) => number(1e6 * share), "per million passed"),
    estimateTile("Yield", figures.yield, percent, `${perShift(ejected)} held back per shift`),
  );
  fill(
    "verdict",
    small(view.threshold === null ? "No single threshold" : `Threshold for ${view.catching}`),
    el("b", {}, view.threshold === null ? "Least risk" : String(Number(view.threshold.toPrecision(4)))),
    small(view.is_changed ? `${count(view.flips)} items would change` : "The policy as it stands"),
    small(`Flagged items get ${view.fallback}`),
  );
  fill("notes", view.notes.map((note) => el("p", { className: "note" }, note)));
}

function confusionTable(classes, { actions, counts, is_error: isError, is_unknown: isUnknown }) {
  const cell = (k, a) => {
    if (isUnknown[k][a]) return el("td", { className: "unknown" }, el("b", {}, "?"), small("not audited"));
    const total = counts[k].reduce((sum, each) => sum + each);
    const className = isError[k][a] && counts[k][a] ? "error" : counts[k][a] ? "" : "unknown";
    const share = total && !isUnknown[k].includes(true) ? percent(counts[k][a] / total) : "–";
    return el("td", { className }, el("b", {}, count(counts[k][a])), small(share));
  };
  return el(
    "table",
    { className: classes.length > 3 ? "many" : "" },
    el("tr", {}, el("th"), actions.map((name) => el("th", { scope: "col" }, name))),
    classes.map((name, k) => el("tr", {}, el("th", { scope: "row" }, name), actions.map((_, a) => cell(k, a)))),
  );
}

export function showThreshold(view, dataSource) {
  const { tuned } = view;
  $("dashed").hidden = view.threshold === null;
  fill("confusion", confusionTable(dataSource.classes, view.confusion));
  fill("confusion-note", dataSource.is_weighted && "Estimated from the labelled items");
  fill("tuned", tuned && `Best: ${number(tuned.optimistic_cost)} (optimistic), ${number(tuned.held_out_cost)} held out`);
  for (const card of document.querySelectorAll(".needs-misses")) card.classList.toggle("unknown", !dataSource.misses_known);
  return Promise.all(Object.entries(view.charts).map(([name, figure]) => draw(`${name}-chart`, figure)));
}
