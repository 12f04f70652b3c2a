// The borderline items and those that would flip, each with the features that weighed most.

import { ask } from "./api.js";
import { $, count, el, empty, fill, number, small, table, tags } from "./page.js";

function explanation(why, target) {
  const strongest = Math.max(...why.map((each) => each.weight));
  const lines = why.flatMap(({ feature, weight, favours }) => {
    const bar = el("i", { className: favours === target ? "target" : "" });
    bar.style.width = `${(100 * weight) / strongest}%`;
    return [bar, el("span", {}, `${feature} `, small(`${weight.toFixed(1)} for ${favours}`))];
  });
  return el("div", { className: "why" }, lines);
}

function list(items, target, action) {
  const isExplained = items.some((item) => item.why.length);
  const rows = items.map((item) => [
    [String(item.item), el("br"), small(item.source)],
    [item.label ?? "–", el("br"), small(`score ${number(item.score)}`)],
    [...action(item), ...tags(item.flags)],
    isExplained && explanation(item.why, target),
  ]);
  return table(["Item", "Label", "Action", isExplained && "Evidence"], rows);
}

export async function showItems(draft) {
  const { borderline, flips, flip_count: total } = await ask("items", draft);
  const change = (item) => [item.after, el("br"), small(`was ${item.before}`)];
  fill("borderline", borderline.length ? list(borderline, draft.target, (item) => [item.after]) : empty("No items yet."));
  fill("flips", total ? list(flips, draft.target, change) : empty("Move a control to see which items would change."));
  fill("flips-title", "Would flip ", total > 0 && small(`${flips.length} of ${count(total)}`));
  $("export").disabled = !total;
}

export async function downloadFlips(draft) {
  const { csv } = await ask("export", draft);
  const href = URL.createObjectURL(new Blob([csv], { type: "text/csv" }));
  el("a", { href, download: "flips.csv" }).click();
  URL.revokeObjectURL(href);
}
