// The draft policy, and which view follows it.

import { ask, coalesced } from "./api.js";
import { Controls } from "./controls.js";
import * as dialogs from "./dialogs.js";
import { downloadFlips, showItems } from "./items.js";
import { showLive } from "./live.js";
import { $, count, fill, sentence, toast } from "./page.js";
import { offerFeatures, showRegions } from "./regions.js";
import { showFigures, showThreshold } from "./threshold.js";

const tabs = [...document.querySelectorAll("[role=tab]")];
const panelOf = (button) => button.getAttribute("aria-controls");
let dataSource; // what is being tuned
let view; // the server's account of the draft
let costed; // the draft before any cap, so that its costs are there to come back to
let edit = null; // what has been moved and not yet sent
let tab = "threshold";

const draft = () => ({ policy: view.policy, target: view.controls.target });
const reporting = (work) => () => work().catch((error) => toast(sentence(error)));

const panels = {
  threshold: () => showThreshold(view, dataSource),
  items: () => showItems(draft()),
  features: () => showRegions(draft()),
  live: showLive,
};
const showPanel = coalesced(reporting(async () => view && panels[tab]()));

const update = coalesced(async () => {
  const moved = edit;
  edit = null;
  try {
    view = await ask("view", { policy: costed, target: controls.target, edit: moved && { ...moved, cap: controls.cap } });
  } catch (error) {
    $("save").disabled = $("shadow").disabled = $("apply").disabled = true;
    return fill("problem", sentence(error));
  }
  costed = view.costed;
  fill("problem");
  $("save").disabled = false;
  $("reset").disabled = $("shadow").disabled = $("apply").disabled = !view.is_changed;
  if (!edit) controls.show(view.controls);
  showFigures(view);
  await showPanel();
  document.dispatchEvent(new Event("drawn"));
});

const controls = new Controls((moved) => {
  edit = { ...edit, ...moved };
  $("reset").disabled = false;
  update();
});

function reset() {
  [costed, edit] = [dataSource.policy, null];
  controls.reset(dataSource);
  return update();
}

async function takeIn() {
  dataSource = await ask("start");
  const labelled = dataSource.labelled !== null && dataSource.labelled < dataSource.items;
  fill("data-source", `${dataSource.title} · ${count(dataSource.items)} items`, labelled && `, ${count(dataSource.labelled)} labelled`);
  for (const id of ["shadow", "apply", "refresh"]) $(id).hidden = !dataSource.has_line;
  const absent = { features: dataSource.features.length < 2, live: !dataSource.has_line };
  for (const button of tabs) button.hidden = absent[panelOf(button)] ?? false;
  offerFeatures(dataSource.features, showPanel);
  $("who").value ||= dataSource.account;
}

function openTab(name) {
  tab = name;
  for (const button of tabs) {
    const isOpen = panelOf(button) === name;
    Object.assign(button, { ariaSelected: isOpen, tabIndex: isOpen ? 0 : -1 });
    $(panelOf(button)).hidden = !isOpen;
  }
  $("tiles").hidden = $("notes").hidden = name === "live";
  showPanel();
}

for (const button of tabs) {
  button.onclick = () => openTab(panelOf(button));
  button.onkeydown = ({ key }) => {
    const [step, shown] = [{ ArrowLeft: -1, ArrowRight: 1 }[key], tabs.filter((each) => !each.hidden)];
    if (!step) return;
    const next = shown.at((shown.indexOf(button) + step) % shown.length);
    next.focus();
    next.click();
  };
}

async function afterChange(isDone, news) {
  if (!isDone) return;
  toast(news);
  await takeIn();
  await reset();
}

const actions = {
  reset,
  refresh: () => takeIn().then(() => (view.is_changed ? update() : reset())),
  export: () => downloadFlips(draft()),
  save: async () => (await dialogs.save(draft())) && toast("Saved."),
  shadow: () => ask("shadow", draft()).then(() => openTab("live")),
  "end-shadow": () => ask("shadow").then(showPanel),
  apply: async () => afterChange(await dialogs.apply(draft(), view.flips, dataSource.items), "The line runs the new policy."),
  undo: async () => afterChange(await dialogs.undo(), "The change is undone."),
};
for (const [id, action] of Object.entries(actions)) $(id).onclick = reporting(action);
$("shift").oninput = () => showFigures(view);
$("rejects-only").oninput = showPanel;
setInterval(() => tab === "live" && !document.hidden && showPanel(), 1000);

$("plant").hidden = !location.search;
openTab(tab);
takeIn().then(reset, (error) => fill("problem", sentence(error)));
