// What the draft would cost: the headline figures, the charts and the confusion matrix.

import { chart } from "../charts.js";
import { h } from "../dom.js";
import { count, number, percent, sum } from "../format.js";
import { state } from "../state.js";
import { card, small, term, tile } from "../widgets.js";
import { isAmount } from "./controls.js";

export function figureTiles() {
  const { figures, before, controls, prior, is_changed: isChanged } = state.view;
  const items = [state.throughput, state.hours].every(isAmount) ? state.throughput * state.hours : null;
  const perShift = (share) => number(items && share * items);

  function estimate(name, title, format, detail) {
    const { value, low, high } = figures[name];
    if (value === null) return tile(title, null, [name === "outgoing" && figures.yield.value === 0 ? "No item passes" : "No labels to go by"]);
    const was = before[name].value === null ? "not comparable" : format(before[name].value);
    const change = h("span", { class: "before" }, isChanged ? `Before: ${was}` : "As in force");
    return tile(title, format(value), [change, [term("Likely range", "Likely", true), ` ${format(low)} to ${format(high)}`], detail(value)]);
  }

  return h(
    "div",
    { id: "tiles", class: "tiles" },
    estimate("cost", term(controls.cap === "none" ? "Cost per shift" : "Errors per shift"), perShift, (cost) => `${number(cost)} per item`),
    estimate("miss", term("Misses", `Misses of ${controls.target}`), percent, (rate) => `${perShift(rate * prior)} per shift`),
    estimate("lost", term("Good items lost"), perShift, () => `per shift; ${percent(figures.false_alarm.value)} of them`),
    estimate("outgoing", term("Outgoing defects"), (share) => number(1e6 * share), () => "per million passed"),
    estimate("yield", term("Yield"), percent, (share) => `${perShift(1 - share)} held back per shift`),
  );
}

function confusionTable({ classes, actions, counts, is_error: isError, is_unknown: isUnknown }) {
  function cell(k, a) {
    if (isUnknown[k][a]) return h("td", { class: "unknown" }, h("b", {}, "?"), small("no labels"));
    const total = sum(counts[k]);
    const kind = isError[k][a] && counts[k][a] ? "error" : counts[k][a] ? "" : "unknown";
    const share = total && !isUnknown[k].includes(true) ? percent(counts[k][a] / total) : "–";
    return h("td", { class: kind }, h("b", {}, count(counts[k][a])), small(share));
  }
  const shown = [...actions.keys()].filter((a) => actions[a] !== "unknown" || counts.some((row) => row[a]));
  return h(
    "table",
    { class: `${classes.length > 3 ? "many" : ""} ${actions.length > 4 ? "upright" : ""}` },
    h("tr", {}, h("th"), shown.map((a) => h("th", { scope: "col" }, h("span", {}, actions[a])))),
    classes.map((name, k) => h("tr", {}, h("th", { scope: "row" }, name), shown.map((a) => cell(k, a)))),
  );
}

export function thresholdTab() {
  const { charts, tuned, confusion, threshold, has_limit: hasLimit, is_free: isFree, misses_known: areMissesKnown } = state.view;
  const best = tuned && `Best here ${number(tuned.optimistic_cost)}; held out ${number(tuned.held_out_cost)}`;
  const doubt = !areMissesKnown && h("small", { class: "unfounded" }, "Misses are unknown");
  const costs = isFree ? "Cost against threshold" : "Cost by class";
  return [
    card("scores", term("Scores"), threshold !== null && small(`The dashed line is the ${hasLimit ? "limit" : "threshold"}`),
      chart("scores-chart", "Histogram of the scores, by class", charts.scores)),
    card("cost", term(costs), doubt || small(best), chart("cost-chart", costs, charts.cost)),
    card("det", term("Misses against false alarms"), doubt, chart("det-chart", "Misses against false alarms", charts.det)),
    card("confusion", term("Class, by action"), state.view.is_weighted && small("Estimated from the labelled items"),
      h("div", { class: "scrolls", tabindex: 0 }, confusionTable(confusion))),
  ];
}
