// The running line, to be read from across the room.

import { endShadow, overrule, undo } from "../actions.js";
import { chart } from "../charts.js";
import { h } from "../dom.js";
import { clock, count, counted, number, percent, signed, sum, summary } from "../format.js";
import { state } from "../state.js";
import { button, buttons, card, empty, note, small, table, tags, term, tile } from "../widgets.js";
import { healthPanel } from "./health.js";

const DECIDERS = { trained: "Trained", updated: "Trained, with small updates", learnt: "Learnt" };
const OUTCOMES = { fired: "Fired", too_late: "Too late", failed: "Failed", expired: "Expired" };
const REFUSALS = { operator: "An operator has rejected it.", labels: "It has cost more on labelled items." };
const duration = (seconds) => (seconds < 1 ? `${number(1000 * seconds)} ms` : `${number(seconds)} s`);

const likely = (interval) => interval.map(number).join(" to ");

function costTile({ cost: recent, costs }) {
  const title = term("Recent cost per item");
  const overall = costs.length === 1 && costs[0].cost !== null && `${number(costs[0].cost)} since the start`;
  if (recent === null) return tile(title, null, [overall || "It needs labels from an audit"]);
  return tile(title, number(recent.cost), [`Likely ${likely(recent.interval)}, on ${counted(recent.items, "item")}`, overall]);
}

function contexts({ costs }) {
  const rows = costs.map(({ context, cost, recent_cost: recent, recent_cost_interval: interval, recent_items: items }) => [
    context || "No context",
    count(items),
    h("b", {}, number(recent)),
    recent === null ? "–" : likely(interval),
    number(cost),
  ]);
  return card("contexts", "Cost per item, by context", null, table(["", "Latest items", "Recent", "Likely", "Since the start"], rows, { class: "figures" }));
}

function tiles(line) {
  const faults = [line.silent && `${count(line.silent)} silent`, line.failed_channels && `${counted(line.failed_channels, "channel")} failed`].filter(Boolean);
  const latency = state.activity?.latency ?? line.turn;
  const standing = line.alarms.filter((alarm) => alarm.active).length;
  const waiting = line.alarms.filter((alarm) => alarm.acknowledged === null).length;
  return h(
    "div",
    { id: "line-tiles", class: "tiles large" },
    tile(`${line.is_alarm ? "Frames" : "Items"} per second`, number(line.rate), [
      `${count(line.count)} in all`,
      latency && [term("Time to decide"), ` ${duration(latency[0])}`],
      latency && `99% within ${duration(latency[1])}`,
    ]),
    line.is_alarm
      ? tile(term("Alarms", "Alarms standing"), count(standing), [`${count(waiting)} to acknowledge`], standing ? "attention" : "")
      : costTile(line),
    tile(term("Backlog"), count(line.undelivered), ["decisions not yet taken"]),
    tile(term("Sensors"), faults[0] ?? (line.sources ? "No fault" : "None yet"), [faults[1], counted(line.sources, "source")], faults.length ? "attention" : ""),
    tile(term("Deciding model"), line.is_frozen ? "Frozen" : "Learning", [DECIDERS[line.decides], line.model]),
  );
}

function actions(line) {
  const latest = sum(line.actions.map((each) => each.latest));
  const rows = line.actions.map(({ action, latest: own, total }) => [
    action,
    h("div", { class: "bar" }, h("i", { style: `width: ${latest && (100 * own) / latest}%` })),
    h("b", {}, latest ? percent(own / latest) : "–"),
    count(total),
  ]);
  return card("actions", term("Actions"), line.audited > 0 && small(`${count(line.audited)} of them for the audit`),
    table(["", "", `Latest ${count(latest)}`, "Since the start"], rows, { class: `figures ${rows.length > 4 ? "" : "large"}` }));
}

function actuators({ outcomes }) {
  if (!sum(Object.values(outcomes))) return null;
  const row = Object.keys(OUTCOMES).map((name) => h("b", {}, count(outcomes[name])));
  return card("actuators", term("Actuators"), small("Since the start"), table(Object.values(OUTCOMES), [row], { class: "large" }));
}

export const shiftsOf = (shifts) => Object.entries(shifts).sort(([, a], [, b]) => Math.abs(b) - Math.abs(a));

function correction(each) {
  const { source, shifts, grounds, proposal, channels } = each;
  const features = shiftsOf({ ...shifts, ...Object.fromEntries(Object.keys(proposal?.gains ?? {}).map((name) => [name, 0])), ...proposal?.shifts });
  const rows = features.map(([name, shift]) => [name, signed(shift), `× ${number(proposal?.gains[name] ?? 1)}`, signed(shifts[name] ?? 0)]);
  const evidence = proposal && (REFUSALS[proposal.refused_by] ?? `Labels give ${percent(proposal.evidence)} of the evidence that it needs to take effect by itself.`);
  return h(
    "div",
    { key: source, class: "entry" },
    h("p", {}, h("b", {}, source), proposal && ": a correction is proposed. ", evidence, grounds && `${proposal ? " One is in force" : ": corrected"}, since ${grounds}.`),
    table(["Feature", ["Has moved, ", term("sd")], "Its spread", "Corrected now, sd"], rows, { class: "figures" }),
    buttons(
      proposal && button("Accept…", () => overrule(each, true), { class: "primary", "aria-label": `Accept the correction of ${source}`, disabled: Object.keys(channels).length > 0 }),
      button("Reject…", () => overrule(each, false), { key: "reject", "aria-label": `Reject the correction of ${source}`, disabled: !grounds && proposal.refused_by === "operator" }),
    ),
  );
}

function shadowCard({ differences, moves, items, error }) {
  const total = sum(moves.map((move) => move.items));
  const rows = moves.map((move) => [move.before, move.after, move.label ?? "none yet", count(move.items)]);
  return card("shadow", term("Shadow"), button("End", endShadow, { class: "small" }), small(summary(differences)),
    h("p", {}, error ?? `${count(total)} of ${count(items)} items would have got another action.`),
    total > 0 && table(["Line", "Shadow", "Label", "Items"], rows));
}

function changes({ changes: made, can_undo: canUndo, is_overridden: isOverridden }) {
  const lines = made.map(({ time, who, note: said, is_undo: isUndo, differences }) =>
    h("p", {}, small(clock(time)), " ", h("b", {}, who), ` ${said || `${isUndo ? "undid" : "applied"}: ${summary(differences)}`}`));
  return card("changes", "Changes", button("Undo…", undo, { class: "small", disabled: !canUndo }),
    isOverridden && note("The last change from the console is no longer in force. `beltwise apply` or a restart with another config has replaced it."),
    h("div", { class: "log" }, lines.length ? lines : empty("None has been made from the console.")));
}

function events({ events: all, is_current: isCurrent, clock: reached }) {
  const lines = all.map(({ time, kind, message }) => h("p", {}, small(clock(time)), tags([kind]), ` ${message}`));
  return card("events", "Events", !isCurrent && small(`Read up to ${clock(reached)}`), h("div", { class: "log", tabindex: 0 }, lines.length ? lines : empty("None lately.")));
}

export function overviewTab() {
  const [{ line: given }, { activity }] = [state.console, state];
  const line = given.overview;
  const hasCosts = activity?.chart.data[0]?.y.some((cost) => cost !== null);
  return [
    healthPanel(given.health),
    line && tiles(line),
    h(
      "div",
      { class: "cards" },
      line && !line.is_alarm && actions(line),
      line?.corrections.length > 0 && card("corrections", term("Drift corrections"), null, line.corrections.map(correction)),
      line && actuators(line),
      line?.costs.length > 1 && !line.is_alarm && contexts(line),
      activity?.shadow && shadowCard(activity.shadow),
      line && card("rate", "The last two minutes", null, chart("rate-chart", "Items per second, by action", line.chart)),
      hasCosts && card("trend", "Cost over the latest items", line?.audited > 0 && small("Without the audit's own cost"), chart("trend-chart", "Cost per item, over the latest items", activity.chart)),
      activity && events(activity),
      changes(given),
    ),
  ];
}
