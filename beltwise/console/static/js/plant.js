// All the lines of a plant, each with a way into its own console.

import { ask, coalesced } from "./api.js";
import { $, count, el, fill, number, sentence, table, tags, tile } from "./page.js";

const HEADER = ["Line", "Model", "Items per second", "Items", "Labels", "Pooled frames", "Cost per item", "Recent cost", "Undelivered", "Troubles"];
const TROUBLES_SHOWN = 4;

function row({ name, model, rate, items, labels, pooled, cost, recent_cost: recentCost, undelivered, troubles }) {
  const link = el("a", { href: `./?${new URLSearchParams({ line: name })}` }, name);
  if (!model) return [link, ...Array(HEADER.length - 2).fill("–"), tags(["does not answer"])];
  const more = troubles.length > TROUBLES_SHOWN && ` and ${troubles.length - TROUBLES_SHOWN} more`;
  const figures = [number(rate), count(items), count(labels), number(pooled), number(cost), number(recentCost), count(undelivered)];
  return [link, model, ...figures, [...tags(troubles.slice(0, TROUBLES_SHOWN)), more]];
}

function show(lines) {
  const running = lines.filter((line) => line.model);
  const total = (key) => running.reduce((sum, line) => sum + line[key], 0);
  fill("data-source", `${count(lines.length)} lines`);
  fill(
    "tiles",
    tile("Running", `${running.length} of ${lines.length}`),
    tile("Items per second", number(total("rate"))),
    tile("Items", count(total("items"))),
    tile("Lines with troubles", count(lines.filter((line) => line.troubles?.length !== 0).length)),
  );
  // A link that is replaced under the pointer or the keyboard cannot be followed.
  if (!$("lines").querySelector("a:hover, a:focus-visible")) fill("lines", table(HEADER, lines.map(row)));
  fill("problem");
}

const refresh = coalesced(() => ask("lines").then(show, (error) => fill("problem", sentence(error))));
setInterval(() => document.hidden || refresh(), 2000);
refresh();
