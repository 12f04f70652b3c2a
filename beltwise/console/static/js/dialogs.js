// Saving, applying and undoing. Each shows the difference first, and resolves to whether it was done.

import { ask } from "./api.js";
import { $, count, el, fill, sentence, table } from "./page.js";

const dialog = document.querySelector("dialog");
$("cancel").onclick = () => dialog.close();

function differenceTable(differences) {
  const rows = differences.map(({ setting, before, after }) => [setting, `${before ?? "unset"}`, el("b", {}, `${after ?? "unset"}`)]);
  return rows.length ? table(["Setting", "Now", "After"], rows) : el("p", {}, "Nothing would change.");
}

const notes = (texts) => texts.map((text) => el("p", { className: "note" }, text));

/** Without `act`, there is nothing to confirm. A failure leaves the dialog open, with its reason. */
function confirm({ title, body, verb, act, isSigned = false }) {
  fill("dialog-title", title);
  fill("dialog-body", body);
  fill("dialog-problem");
  Object.assign($("confirm"), { textContent: verb, hidden: !act });
  $("signature").hidden = !($("who").required = isSigned && Boolean(act));
  dialog.returnValue = "";
  dialog.showModal();
  dialog.onsubmit = async (event) => {
    event.preventDefault();
    $("confirm").disabled = true;
    await act($("who").value).then(() => dialog.close("done"), (error) => fill("dialog-problem", sentence(error)));
    $("confirm").disabled = false;
  };
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "done")));
}

export async function save(draft) {
  const { path, differences, toml, warnings } = await ask("plan_save", draft);
  if (!path) {
    const hint = el("p", {}, "Copy this into a config, or start the console with --config to save it from here.");
    return confirm({ title: "The policy", body: [hint, el("pre", {}, toml), ...notes(warnings)] });
  }
  const act = differences.length ? () => ask("save", draft) : null;
  return confirm({ title: `Save to ${path}?`, body: [differenceTable(differences), ...notes(warnings)], verb: "Save", act });
}

export async function apply(draft, flips, items) {
  const { before, differences, warnings } = await ask("plan_apply", draft);
  const body = [
    differenceTable(differences),
    differences.length > 0 && el("p", {}, `Of ${count(items)} recent items, ${count(flips)} would have got another action.`),
    ...notes(warnings),
  ];
  const act = differences.length ? (who) => ask("apply", { ...draft, before, who }) : null;
  return confirm({ title: "Apply this policy to the running line?", body, verb: "Apply", act, isSigned: true });
}

export async function undo() {
  const { differences } = await ask("plan_undo");
  const act = (who) => ask("undo", { who });
  return confirm({ title: "Undo the last change?", body: differenceTable(differences), verb: "Undo", act, isSigned: true });
}
