// The policy's controls. They only report what was typed; the server says what policy that makes.

import { apply, choose, reset, save, shadow, takeInItems, type } from "../actions.js";
import { h } from "../dom.js";
import { counted, number, percent } from "../format.js";
import { NO_EDITS, set, state } from "../state.js";
import { button, buttons, dial, numberField, problem, problemOf, select, small, term, textInput } from "../widgets.js";

const CAPS = [["miss", "misses"], ["false_alarm", "false alarms"], ["outgoing", "outgoing defects"]];
const field = (label, input) => h("div", { key: input.attributes["aria-label"], class: "field" }, label, input);
export const isAmount = (text) => Number(text) > 0 && Number.isFinite(Number(text));

function verdict(view) {
  const name = view.has_limit ? "Limit" : "Threshold";
  const [before, after] = view.held_back.map((share) => (share === null ? "–" : percent(share)));
  const rule = view.threshold_text === null
    ? [small("Each item gets"), h("b", {}, "its cheapest action")]
    : [small(term(name), `: ${view.catching} if the score is above`), h("b", {}, view.threshold_text)];
  const hasMoved = view.threshold_before !== null && view.threshold_text !== null && view.threshold_before !== view.threshold_text;
  return h(
    "div",
    { id: "verdict", "aria-live": "polite" },
    rule,
    hasMoved && small(`It was ${view.threshold_before}`),
    small(view.is_changed ? `${counted(view.flips, "item")} would change` : "The policy in force"),
    small(term("Held back"), `: ${view.is_changed ? `${before} → ` : ""}${after}`),
    small(term("Flagged"), ` items get: ${view.fallback}`),
  );
}

function matrix(given) {
  const { rows, actions, total_share: total } = given;
  const fields = rows.map((name) => [
    [["share", name], `Share of ${name}, %`],
    ...actions.map((action) => [["cost", name, action], `Cost of ${action} for ${name}`]),
  ]);
  const cell = ([each, label]) => h("td", {}, given.values.some(([known]) => known[0] === each[0] && known[1] === each[1]) && numberField(given, each, label));
  const isWhole = Math.abs(total - 100) < 0.05;
  return h(
    "div",
    { id: "matrix", class: actions.length > 3 ? "wide" : "" },
    h("div", { class: "scrolls" }, h("table", {},
      h("tr", {}, h("th", {}, "Class"), h("th", {}, "Share, %"), actions.map((action) => h("th", {}, action))),
      rows.map((name, at) => h("tr", { key: name }, h("th", { scope: "row" }, name), fields[at].map(cell))))),
    small(`The shares add up to ${Number(total.toFixed(2))}%`, isWhole ? "." : ", and will be scaled to 100%.", " The other cells are costs."),
    fields.flat().map(([each, label]) => problem(problemOf(given, each) && `${label}: ${problemOf(given, each)}`)),
  );
}

function costs(given) {
  return [
    dial(given, ["miss", given.target], "Cost of a miss", [-1, 5]),
    dial(given, ["false_alarm", given.target], "Cost of a false alarm", [-2, 4]),
  ];
}

function cap(given, kind) {
  return [
    field(term("Cap on", "Cap on", true), select("Cap on", CAPS, kind, (chosen) => choose({ cap: chosen }))),
    kind === "outgoing" ? dial(given, ["ppm"], "At most, per million", [0, 5]) : dial(given, ["cap"], "At most, %", [-3, 1.7]),
    dial(given, ["confidence"], "Confidence, %"),
  ];
}

function byPolicy(view) {
  const given = view.controls;
  const kind = state.edits.cap ?? given.cap;
  const mode = kind !== "none" ? "Cap" : state.showsMatrix ? "Matrix" : "Costs";
  const open = (name) => {
    set({ showsMatrix: name === "Matrix" });
    if ((name === "Cap") !== (mode === "Cap")) choose({ cap: name === "Cap" ? "miss" : "none" });
  };
  const target = select("Class to catch", view.confusion.classes, state.edits.target ?? given.target, (name) => choose({ target: name }), { disabled: view.has_one_target });
  const isShown = ([name, of]) => (mode === "Matrix") === ["cost", "share"].includes(name) && (mode === "Matrix" || !of || of === given.target);
  const unseen = given.problems.find(([each]) => !isShown(each));
  return [
    field(term("Class to catch", "Class to catch", true), target),
    h("div", { class: "modes", role: "group", "aria-label": "Set the policy by" },
      ["Costs", "Matrix", "Cap"].map((name) => button(name, () => open(name), { "aria-pressed": name === mode }))),
    mode === "Matrix" ? matrix(given) : [mode === "Cap" ? cap(given, kind) : costs(given), share(given)],
    problem(unseen && `A field for ${unseen[0][1]} that is not on show is not right. ${unseen[1]}`),
  ];
}

const share = (given) => dial(given, ["prior", given.target], "Share of the class, %", [-3, 1.95]);

function byLimit({ controls: given, tuned }) {
  const best = tuned?.threshold !== null && tuned?.threshold_text;
  return [
    dial(given, ["limit"], "Limit"),
    best && button(`Use the cheapest, ${number(tuned.threshold)}`, () => type(["limit"], best)),
    costs(given),
    share(given),
  ];
}

function shift() {
  const amount = (name, label) => field(label, textInput(label, state[name], (text) => set({ [name]: text }), { class: "number", inputmode: "decimal", "aria-invalid": !isAmount(state[name]) }));
  return [
    h("h2", {}, "A shift"),
    amount("throughput", "Items per hour"),
    amount("hours", "Hours"),
    problem(![state.throughput, state.hours].every(isAmount) && "Type a number above 0."),
  ];
}

/** Save, Apply and the like, for the policy and for an alarm's sensitivity. */
export function commands({ isChanged, problems, canShadow = false }) {
  const { line } = state.console;
  const isWrong = problems.length > 0 || Boolean(state.lost);
  const cannotApply = isWrong || !isChanged || !line?.overview;
  return buttons(
    line && button("Apply…", apply, { class: "primary", disabled: cannotApply }),
    button("Save…", save, { class: line ? "" : "primary", disabled: isWrong }),
    button("Reset", reset, { disabled: state.edits === NO_EDITS }),
    line && canShadow && button("Run in shadow", shadow, { disabled: cannotApply }),
  );
}

export function controls() {
  const { view } = state;
  return h(
    "aside",
    { "aria-label": "Policy" },
    view.has_limit ? byLimit(view) : byPolicy(view),
    verdict(view),
    commands({ isChanged: view.is_changed, problems: view.controls.problems, canShadow: !view.has_limit }),
    state.console.line && button("Take in new items", takeInItems, { key: "refresh" }),
    shift(),
  );
}
