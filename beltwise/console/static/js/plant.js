// All the lines of a plant, each with a way into its own console.

import { ask, coalesced } from "./api.js";
import { h, patch } from "./dom.js";
import { count, counted, number, percent, sum } from "./format.js";
import { SIGNS, brand, healthPanel, withoutContact } from "./views/health.js";
import { small, tile } from "./widgets.js";

const TROUBLES_SHOWN = 3;

function figures({ model, is_alarm: isAlarm, is_frozen: isFrozen, rate, items, actions, labels, pooled, recent_cost: cost, undelivered }) {
  const latest = sum(actions.map(([, each]) => each));
  const rows = {
    [isAlarm ? "Frames per second" : "Items per second"]: number(rate),
    [isAlarm ? "Alarms" : "Items"]: count(items),
    "Latest actions": actions.map(([name, each]) => `${name} ${percent(each / latest)}`).join(", ") || "–",
    "Recent cost": number(cost),
    Backlog: count(undelivered),
    Labels: `${count(labels)}${pooled === null ? "" : `, and ${count(pooled)} frames from peers`}`,
    Model: `${model}${isFrozen ? ", frozen" : ""}`,
  };
  return h("dl", {}, Object.entries(rows).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

function lineCard({ name, health, figures: given }) {
  const more = health.troubles.length - TROUBLES_SHOWN;
  return h(
    "section",
    { key: name, class: "card line" },
    h("a", { class: `health ${health.level}`, href: `./?${new URLSearchParams({ line: name })}` },
      h("h2", {}, name), h("b", {}, `${SIGNS[health.level]} ${health.title}`)),
    health.troubles.slice(0, TROUBLES_SHOWN).map(({ said }) => h("p", { class: "trouble" }, said)),
    more > 0 && small(`and ${more} more`),
    given && figures(given),
  );
}

function show(lines, lost) {
  const having = (level) => lines.filter(({ health }) => health.level === level).length;
  const [down, attention] = [having("down"), having("attention")];
  const news = [lost && "No contact", down && `${down} down`, attention && `${attention} needing attention`].filter(Boolean);
  document.title = [news.length ? `${SIGNS[lost || down ? "down" : "attention"]} ${news.join(", ")}` : "Healthy", "Plant · Beltwise"].join(" · ");
  const tiles = h(
    "div",
    { id: "tiles", class: "tiles large" },
    tile("Healthy", `${having("healthy")} of ${lines.length}`),
    tile("Need attention", count(attention), [], attention ? "attention" : ""),
    tile("Down", count(down), [], down ? "down" : ""),
    tile("Items per second", number(sum(lines.map((line) => line.figures?.rate ?? 0)))),
  );
  patch(
    document.getElementById("page"),
    h("header", {}, brand(), h("p", { id: "data-source" }, !lost && counted(lines.length, "line"))),
    h("main", {}, lost ? healthPanel(withoutContact(lost)) : [tiles, h("div", { id: "lines" }, lines.map(lineCard))]),
  );
}

const refresh = coalesced(() => ask("lines", {}, 15).then((lines) => show(lines, null), (error) => show([], error.message)));
setInterval(refresh, 2000);
refresh();
