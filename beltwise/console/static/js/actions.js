// What the user can do.

import { ask } from "./api.js";
import { load, openAlarms, poll } from "./loading.js";
import { NO_EDITS, set, state } from "./state.js";

const TOAST_MILLISECONDS = 6000;

export function toast(text) {
  const own = { text };
  set({ toast: own });
  setTimeout(() => state.toast === own && set({ toast: null }), TOAST_MILLISECONDS);
}

const reporting = (work) => (...given) => work(...given).catch((error) => toast(error.message));

export const openTab = (tab) => load({ tab, failure: null, regions: null, listedAlarms: openAlarms() }, state.edits === NO_EDITS);
export const takeInItems = () => load({}, true);
export const reset = () => load({ edits: NO_EDITS, notice: null, page: 0 });
export const choose = (choices) => load({ edits: { ...state.edits, ...choices }, page: 0 });
export const isField = (one, other) => JSON.stringify(one) === JSON.stringify(other);

export function type(field, text) {
  choose({ typed: [...state.edits.typed.filter((each) => !isField(each.field, field)), { field, text }] });
}

const download = (name, content, type) => {
  const href = URL.createObjectURL(new Blob([content], { type }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
};

export const downloadFlips = reporting(async () => download("flips.csv", (await ask("export", { edits: state.edits })).csv, "text/csv"));
export const endShadow = reporting(() => ask("end_shadow").then(() => load()));
export const shadow = reporting(() => ask("shadow", { edits: state.edits }).then(() => openTab("overview")));

// Changes. A dialog shows what would change, and holds the very request that its button sends.

export const editDialog = (changes) => set({ dialog: { ...state.dialog, ...changes } });
export const closeDialog = () => set({ dialog: null });

export async function confirm() {
  const { name, request, news, endsEdits, onAnswer } = state.dialog;
  editDialog({ isSending: true });
  try {
    const answer = await ask(name, { ...request, who: state.who });
    onAnswer?.(answer);
  } catch (error) {
    return state.dialog ? editDialog({ isSending: false, problem: error.message }) : toast(error.message);
  }
  set({ dialog: null, ...(endsEdits && { edits: NO_EDITS, notice: null }) });
  toast(news);
  await poll();
  await load({ notice: null });
}

async function plan(name, dialog) {
  const edits = state.edits;
  set({ isBusy: true });
  const planned = await ask(`plan_${name}`, { edits }).finally(() => set({ isBusy: false }));
  set({ dialog: { ...dialog, kind: name, name, planned, request: { edits, version: planned.version } } });
}

export const save = reporting(() => plan("save", { news: "Saved.", endsEdits: !state.console.line }));
export const apply = reporting(() => plan("apply", { news: "The line runs with the change.", endsEdits: true }));
export const undo = reporting(() => plan("undo", { news: "The change is undone." }));

export function overrule({ source, proposal, shifts }, accepts) {
  const request = { source, accepts, shifts: proposal?.shifts ?? shifts };
  set({ dialog: { kind: "overrule", name: "overrule", request, news: `The correction is ${accepts ? "accepted" : "rejected"}.` } });
}

export function report() {
  function onAnswer(answer) {
    const format = state.dialog?.format ?? "html";
    download(`report.${format}`, answer[format], format === "html" ? "text/html" : "application/json");
  }
  set({ dialog: { kind: "report", name: "report", request: { since: "8h", until: "" }, format: "html", onAnswer, news: "The report is downloaded." } });
}

const handling = (alarm, action) => ({ item: alarm.id, version: alarm.version, action });

let acknowledging = Promise.resolve(); // one after the other, or the line would refuse those that are overtaken

export function acknowledge(...alarms) {
  const send = reporting((alarm) => ask("handle", { ...handling(alarm, "acknowledge"), who: state.who }));
  for (const alarm of alarms) acknowledging = acknowledging.then(() => send(alarm));
  acknowledging.then(poll);
}

export const hideClosedAlarms = () => set({ listedAlarms: openAlarms() });

export function handle(alarm, action, request = {}) {
  set({ dialog: { kind: "handle", name: "handle", alarm, request: { ...handling(alarm, action), ...request }, news: "Done." } });
}

// Labels. The list changes only when the user asks for another.

export const nextItems = () => load({ queue: null, find: "" });
export const findItem = reporting(async () => set({ queue: await ask("queue", { find: state.find }) }));

let labelling = Promise.resolve(); // they go one after the other, however fast they are given

export function label({ source, item }, name) {
  const isIt = (each) => each.source === source && each.item === item;
  const send = reporting(async () => {
    const shown = state.queue?.items.find(isIt);
    await ask("label", { source, item, label: name, was: shown?.label ?? null, is_fair: shown?.is_fair ?? false });
    const items = state.queue?.items.map((each) => ({
      ...each,
      label: isIt(each) ? name : each.label,
      classes: each.takes_new_classes ? [...new Set([...each.classes, name])] : each.classes,
    }));
    set({ queue: items ? { ...state.queue, items } : null, newClass: {} });
  });
  labelling = labelling.then(send);
}
