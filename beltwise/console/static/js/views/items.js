// The items themselves: those near another action, those that would change, and all of them over two features.

import { downloadFlips } from "../actions.js";
import { chart } from "../charts.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { load } from "../loading.js";
import { state } from "../state.js";
import { button, buttons, card, empty, select, small, table, tags, term } from "../widgets.js";

function explanation(why) {
  const strongest = Math.max(...why.map((each) => each.weight));
  const lines = why.map(({ feature, weight, favours }) => [
    h("i", { class: favours === state.view.controls.target ? "target" : "", style: `width: ${(100 * weight) / strongest}%` }),
    h("span", {}, `${feature} `, small(`for ${favours}`)),
  ]);
  return h("div", { class: "why" }, lines);
}

function list(items, action) {
  const isExplained = items.some((item) => item.why.length);
  const rows = items.map((item) => [
    [item.key ?? item.item, h("br"), small(item.source)],
    [item.label ?? "–", h("br"), small(`score ${number(item.score)}`)],
    [action(item), tags(item.flags)],
    isExplained && explanation(item.why),
  ]);
  return table(["Item", "Label", "Action", isExplained && term("Evidence")], rows);
}

export function itemsTab() {
  if (!state.items) return empty("Looking through the items…");
  const { borderline, flips, flip_count: total, page, pages } = state.items;
  const turn = (text, to) => button(text, () => load({ page: to }), { class: "small", disabled: to < 0 || to >= pages });
  const paging = pages > 1 && [turn("Previous", page - 1), small(`${page + 1} of ${count(pages)}`), turn("Next", page + 1)];
  return [
    card("borderline", term("Borderline"), small("Nearest to another action"),
      borderline.length ? list(borderline, (item) => item.after) : empty("No items yet.")),
    card("flips", [term("Would change"), total > 0 && `: ${count(total)}`],
      buttons(paging, button("Download all", downloadFlips, { class: "small", disabled: !total })),
      total ? list(flips, (item) => [item.after, h("br"), small(`was ${item.before}`)]) : empty("Move a control to see which items would change.")),
  ];
}

export function featuresTab() {
  if (!state.regions) return !state.failure && empty("Looking for the two features that tell the classes apart best…");
  const { features, x, y, is_exact: isExact } = { ...state.regions, ...state.pair };
  const axis = (label, value, pair) => h("label", {}, `${label} `, select(label, features, value, (name) => load({ pair: pair(name) })));
  return card(
    "regions",
    [term("Where the actions fall"), " ", !isExact && small("Shaded by what the nearest items get, from all their features")],
    buttons(axis("Across", x, (name) => ({ x: name, y: name === y ? x : y })), axis("Up", y, (name) => ({ x: name === x ? y : x, y: name }))),
    chart("regions-chart", "The items and their actions, over two features", state.regions.chart),
  );
}
