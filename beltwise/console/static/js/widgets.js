// The parts that views share.

import { isField, type } from "./actions.js";
import { h } from "./dom.js";
import { set, state } from "./state.js";
import { TERMS } from "./terms.js";

export const small = (...text) => h("small", {}, text);
export const empty = (text) => h("p", { class: "empty" }, text);
export const note = (text) => h("p", { class: "note" }, text);
export const problem = (text, attributes = {}) => text && h("p", { class: "problem", role: "alert", ...attributes }, text);
export const tags = (names) => names.map((name) => [" ", h("span", { class: "tag" }, name.replaceAll("_", " "))]);
export const button = (text, onclick, attributes = {}) => h("button", { type: "button", onclick: () => onclick(), ...attributes }, text);
export const buttons = (...children) => h("div", { class: "buttons" }, children);

/** Its explanation shows on a click, a tap or Enter. A field's own label is `isSkipped` by Tab. */
export function term(name, text = name, isSkipped = false) {
  const toggle = () => set({ help: state.help === name ? null : name });
  return button(text, toggle, { class: "term", title: TERMS[name], tabindex: isSkipped ? -1 : null });
}

export function table(header, rows, attributes = {}) {
  const row = (tag, cells) => h("tr", {}, cells.map((cell) => h(tag, {}, cell)));
  return h("div", { class: "scrolls" }, h("table", attributes, row("th", header), rows.map((cells) => row("td", cells))));
}

export const card = (id, title, aside, ...body) =>
  h("section", { id, class: "card" }, h("div", { class: "head" }, h("h2", {}, title), aside), body);

/** A value of null is greyed out. */
export function tile(title, value, details = [], kind = "") {
  const classes = `card tile ${value === null ? "unknown" : kind}`;
  return h("div", { class: classes }, small(title), h("b", {}, value ?? "unknown"), details.map((line) => line && small(line)));
}

export function select(label, choices, value, onChoice, attributes = {}) {
  const options = choices.map((choice) => [choice].flat()).map(([value, text = value]) => h("option", { value }, text));
  return h("select", { "aria-label": label, value, oninput: ({ target }) => onChoice(target.value), ...attributes }, options);
}

export const textInput = (label, value, onText, attributes = {}) =>
  h("input", { type: "text", "aria-label": label, autocomplete: "off", value, oninput: ({ target }) => onText(target.value), ...attributes });

// A field of the draft shows what was typed, until the server says that a later entry has replaced it.

const lookUp = (pairs, field) => pairs.find(([each]) => isField(each, field))?.[1];
export const problemOf = ({ problems }, field) => lookUp(problems, field);

function textOf(controls, field) {
  const at = state.edits.typed.findIndex((each) => isField(each.field, field));
  const [typed, value] = [state.edits.typed[at], lookUp(controls.values, field)];
  const digits = ["prior", "share"].includes(field[0]) ? 4 : field[0] === "limit" ? 6 : 12;
  const isSeen = state.viewedEdits?.typed.includes(typed) && at < state.edits.typed.length - 1;
  const isReplaced = isSeen && !problemOf(controls, field) && Math.abs(Number(typed.text) - value) > 1e-9 * Math.abs(value);
  return typed && !isReplaced ? typed.text : String(Number(value.toPrecision(digits)));
}

export function numberField(controls, field, label) {
  const attributes = { class: "number", inputmode: "decimal", "aria-invalid": Boolean(problemOf(controls, field)) };
  return textInput(label, textOf(controls, field), (text) => type(field, text), attributes);
}

/** With `powers` it has a logarithmic slider, which runs between those two powers of ten. */
export function dial(controls, field, label, powers = null) {
  const text = textOf(controls, field);
  const slide = ({ target }) => type(field, String(Number((10 ** target.valueAsNumber).toPrecision(2))));
  const slider = powers && { type: "range", min: powers[0], max: powers[1], step: 0.05, value: Math.log10(Number(text) > 0 ? text : 1e-99) };
  return h(
    "div",
    { key: label, class: "dial" },
    h("div", { class: "field" }, term(label, label, true), numberField(controls, field, label)),
    slider && h("input", { ...slider, "aria-label": `${label}, slider`, "aria-valuetext": text, oninput: slide }),
    problem(problemOf(controls, field)),
  );
}
