// The frame around the tabs.

import { openTab, report } from "../actions.js";
import { h } from "../dom.js";
import { counted, count } from "../format.js";
import { set, state } from "../state.js";
import { TERMS } from "../terms.js";
import { button, empty, note, problem } from "../widgets.js";
import { alarmsTab } from "./alarms.js";
import { controls } from "./controls.js";
import { dialog } from "./dialog.js";
import { SIGNS, brand, healthPanel, healthStrip, withoutContact } from "./health.js";
import { featuresTab, itemsTab } from "./items.js";
import { labelsTab } from "./labels.js";
import { overviewTab } from "./overview.js";
import { figureTiles, thresholdTab } from "./threshold.js";

const TABS = {
  overview: { title: "Overview", draw: overviewTab },
  alarms: { title: "Alarms", draw: alarmsTab },
  labels: { title: "Labels", draw: labelsTab },
  threshold: { title: "Threshold", draw: thresholdTab, isTuning: true },
  items: { title: "Items", draw: itemsTab, isTuning: true },
  features: { title: "Features", draw: featuresTab, isTuning: true },
};

const health = () => (state.lost ? withoutContact(state.lost) : state.console?.line?.health);

export function windowTitle() {
  const { level, title } = health() ?? {};
  return [level && `${SIGNS[level]} ${title}`, state.console?.title, "Beltwise"].filter(Boolean).join(" · ");
}

function tabButton(name, at, names) {
  const isOpen = name === state.tab;
  const onkeydown = ({ key, target }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    const next = step && target.parentNode.children[(at + step + names.length) % names.length];
    next?.focus();
    next?.click();
  };
  return button(TABS[name].title, () => openTab(name), { key: name, role: "tab", "aria-selected": isOpen, tabindex: isOpen ? 0 : -1, onkeydown });
}

function header() {
  const { items, labelled } = (TABS[state.tab]?.isTuning && state.view) || {};
  const amount = items !== undefined && [` · ${counted(items, "item")}`, labelled !== null && labelled < items && `, ${count(labelled)} labelled`];
  return h(
    "header",
    { class: state.isBusy ? "busy" : "" },
    brand(),
    h("nav", { role: "tablist", "aria-label": "Views" }, state.console?.tabs.map(tabButton)),
    h("p", { id: "data-source" }, state.console?.title, amount),
    state.console?.line && state.console.tabs.length > 1 && button("Report…", report),
    location.search && h("a", { href: "plant.html" }, "All lines"),
  );
}

function panel({ title, draw, isTuning }) {
  const attributes = { id: state.tab, role: "tabpanel", "aria-label": title, "aria-busy": state.isBusy };
  const failure = !state.lost && problem(state.failure, { id: "failure" });
  if (!isTuning) return h("main", { key: "whole" }, failure, h("div", attributes, draw()));
  if (!state.view) return h("main", { key: "whole" }, failure || empty("Taking in the items…"));
  const isOutdated = state.lost || state.view.controls.problems.length > 0;
  return h(
    "div",
    { class: "tuning" },
    controls(),
    h("main", { class: isOutdated ? "outdated" : "" },
      failure, problem(state.notice, { id: "notice" }), h("div", { id: "notes" }, state.view.notes.map(note)), figureTiles(), h("div", attributes, draw())),
  );
}

const help = (name) =>
  h("div", { id: "help", role: "note" }, h("p", {}, h("b", {}, `${name}. `), TERMS[name]), button("Close", () => set({ help: null })));

export function page() {
  const [tab, now] = [TABS[state.tab], health()];
  const toOverview = () => state.console?.line && openTab("overview");
  return [
    header(),
    now && tab && state.tab !== "overview" && healthStrip(now, toOverview),
    tab && !(state.lost && state.tab === "overview") ? panel(tab) : h("main", { key: "lost" }, now && healthPanel(now)),
    state.dialog && dialog(),
    state.help && help(state.help),
    h("p", { id: "toast", role: "status" }, state.toast?.text),
  ];
}
