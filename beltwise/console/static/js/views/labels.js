// The queue of what to label next.

import { findItem, label, nextItems } from "../actions.js";
import { h } from "../dom.js";
import { clock, count, number, sum } from "../format.js";
import { set, state } from "../state.js";
import { button, buttons, card, empty, small, tags, term, textInput } from "../widgets.js";

const REASONS = {
  audited: "Drawn by the audit",
  rejected: "Among the latest rejects",
  doubtful: "The model is in doubt",
  strange: "Unlike what it knows",
  random: "Picked at random",
  found: "Found",
};

function sparkline(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const points = values.map((value, at) => [(54 * at) / (values.length - 1), 12 - (11 * (value - low)) / (high - low || 1)]);
  return h("svg", {}, h("polyline", { points: points.join(" ") }));
}

function readings([feature, frames]) {
  const values = frames.filter((value) => value !== null);
  const mean = values.length ? sum(values) / values.length : null;
  return h("div", { title: feature }, small(feature), h("br"), number(mean), values.length > 1 && sparkline(values));
}

const form = (onsubmit, ...children) => h("form", { class: "buttons", onsubmit: (event) => (event.preventDefault(), onsubmit()) }, children);

function entry(item) {
  const [name, key] = [item.key ?? item.item, JSON.stringify([item.source, item.item])];
  function onkeydown({ key: pressed, repeat, target, currentTarget: row, ctrlKey, altKey, metaKey }) {
    if (target.localName === "input" || ctrlKey || altKey || metaKey) return;
    const chosen = !repeat && item.waits && /^[1-9]$/.test(pressed) && item.classes[pressed - 1];
    if (chosen) label(item, chosen);
    if (chosen || pressed === "ArrowDown") (row.nextElementSibling ?? document.getElementById("next-items")).focus();
    if (pressed === "ArrowUp") row.previousElementSibling?.focus();
  }
  const choice = (each, at) =>
    button([at < 9 && h("kbd", {}, at + 1), each], () => label(item, each), { key: each, "aria-label": `Label item ${name} as ${each}`, "aria-pressed": each === item.label, disabled: !item.waits });
  const typed = state.newClass[key] ?? "";
  return h(
    "li",
    { key, tabindex: 0, class: item.label === null ? "" : "done", onkeydown },
    h("div", {}, h("b", {}, name), ` got ${item.action}`, tags(item.flags), h("br"),
      small(item.waits ? REASONS[item.reason] : "Too old to be labelled", ` · ${[item.source, item.context, clock(item.time)].filter(Boolean).join(" · ")}`)),
    h("div", { class: "frames" }, item.frames.map(readings)),
    h("div", { class: "choices" }, buttons(item.classes.map(choice)), item.takes_new_classes && item.waits && form(
      () => typed.trim() && label(item, typed.trim()),
      textInput(`A new class for item ${name}`, typed, (text) => set({ newClass: { [key]: text } }), { placeholder: "A new class" }),
      h("button", {}, "Add"),
    )),
  );
}

export function labelsTab() {
  const { queue } = state;
  const search = form(findItem, textInput("Key or number of an item", state.find, (find) => set({ find }), { placeholder: "Key or number" }), h("button", {}, "Find"));
  const next = async () => {
    await nextItems();
    document.querySelector("#queue li")?.focus();
  };
  return card(
    "queue",
    [term("What to label next"), " ", queue?.audited > 0 && small(`${count(queue.audited)}${queue.has_more ? " or more" : ""} audited items wait`)],
    search,
    queue?.items.length ? h("ol", {}, queue.items.map(entry)) : empty(queue ? "No item waits for a label." : "Choosing items…"),
    buttons(button("Next items", next, { id: "next-items", class: "primary" }), small("Press a class's number to label the marked item. The list holds still until you ask for the next.")),
  );
}
