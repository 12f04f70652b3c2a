// Asking before a change. A failure leaves the dialog open, with its reason.

import { closeDialog, confirm, editDialog } from "../actions.js";
import { h } from "../dom.js";
import { count, signed } from "../format.js";
import { set, state } from "../state.js";
import { button, buttons, note, problem, select, table, textInput } from "../widgets.js";
import { shiftsOf } from "./overview.js";

const SHELVINGS = [[900, "15 minutes"], [3600, "1 hour"], [28800, "8 hours"], [86400, "1 day"]];
const HANDLINGS = {
  shelve: ["Shelve", "It keeps quiet for so long, even if it clears and comes back."],
  unshelve: ["Unshelve", "It rings again if its fault stands."],
  false: ["Mark as false", "Nothing was wrong. The same channels may then go as far again without an alarm. You can undo this."],
  normal: ["Mark as the new normal", "The machine has changed, and this is how it runs from now on. You can undo this."],
  name: ["Name", "The line gives this name to later alarms that are like it."],
  undo: ["Undo", "The line forgets what it has learnt from this alarm, and its name."],
  clear: ["Clear", "Do so only if its data are lost, and will not come back."],
};

const p = (...text) => h("p", {}, text);
const field = (label, input) => h("label", { key: label, class: "field" }, label, input);
const editRequest = (changes) => editDialog({ request: { ...state.dialog.request, ...changes } });

function differenceTable(differences) {
  const rows = differences.map(({ setting, before, after }) => [setting, before ?? "unset", h("b", {}, after ?? "unset")]);
  return rows.length ? table(["Setting", "Now", "After"], rows) : p("Nothing would change.");
}

/** Each gives the title, the body and the button's word. Without a word there is nothing to confirm. */
const KINDS = {
  save({ planned: { path, differences, toml, warnings } }) {
    if (path) return { title: `Save to ${path}?`, body: [differenceTable(differences), warnings.map(note)], verb: differences.length && "Save", isUnsigned: true };
    const hint = p("Copy this into a config, or start the console with --config to save it from here.");
    return { title: "The settings", body: [hint, h("pre", {}, toml), warnings.map(note)] };
  },
  apply({ planned: { differences, warnings, items, flips } }) {
    const effect = items === 0 ? "The line has decided no items yet, so the effect is unknown." : `Of the latest ${count(items)} items, ${count(flips)} would have got another action.`;
    const body = [differenceTable(differences), items !== undefined && differences.length > 0 && p(effect), warnings.map(note)];
    return { title: "Apply this to the running line?", body, verb: differences.length && "Apply" };
  },
  undo: ({ planned: { differences, who } }) => ({ title: `Undo the last change${who ? `, by ${who}` : ""}?`, body: differenceTable(differences), verb: differences.length && "Undo" }),
  overrule({ request: { source, accepts, shifts } }) {
    const moves = p(`The readings have moved: ${shiftsOf(shifts).map(([name, shift]) => `${name} ${signed(shift)} sd`).join(", ")}.`);
    const advice = accepts
      ? note("Accept only if the sensor has moved. If the product has changed, the correction would let it pass as good.")
      : p("Items are then judged as they read. No correction takes effect by itself until the readings have been normal again.");
    const verb = accepts ? "Accept" : "Reject";
    return { title: `${verb} the correction of ${source}?`, body: [moves, advice], verb };
  },
  report({ request, format }) {
    const time = (label, name, placeholder) => field(label, textInput(label, request[name], (text) => editRequest({ [name]: text }), { placeholder }));
    const body = [
      p("Give a time of day such as 06:00, how long ago such as 8h, or a date such as 2027-01-04T06:00."),
      time("From", "since", "the start"),
      time("Until", "until", "now"),
      field("As", select("As", [["html", "a page"], ["json", "JSON"]], format, (chosen) => editDialog({ format: chosen }))),
    ];
    return { title: "A report of a shift, or of any period", body, verb: "Download", isUnsigned: true };
  },
  handle({ alarm, request: { action, seconds, label } }) {
    const [verb, meaning] = HANDLINGS[action];
    const body = [
      p(meaning),
      action === "shelve" && field("For", select("For", SHELVINGS, seconds, (chosen) => editRequest({ seconds: Number(chosen) }))),
      action === "name" && field("The fault", textInput("The fault", label, (text) => editRequest({ label: text }), { required: true })),
    ];
    return { title: `Alarm ${alarm.id}: ${alarm.name ?? alarm.channels.join(", ")}`, body, verb };
  },
};

export function dialog() {
  const { title, body, verb, isUnsigned } = KINDS[state.dialog.kind](state.dialog);
  const onsubmit = (event) => (event.preventDefault(), confirm());
  return h(
    "dialog",
    { "aria-labelledby": "dialog-title", onclose: closeDialog, after: (element) => element.open || element.showModal() },
    h(
      "form",
      { onsubmit },
      h("h2", { id: "dialog-title" }, title),
      body,
      Boolean(verb) && !isUnsigned && field("Your name, for the record", textInput("Your name, for the record", state.who, (who) => set({ who }), { required: true })),
      problem(state.dialog.problem),
      buttons(Boolean(verb) && h("button", { key: "confirm", class: "primary", disabled: state.dialog.isSending }, verb), button("Close", () => document.querySelector("dialog").close())),
    ),
  );
}
