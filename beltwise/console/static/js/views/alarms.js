// A machine's score against its limit, its alarms, and what another sensitivity would have raised.

import { acknowledge, handle, hideClosedAlarms } from "../actions.js";
import { chart } from "../charts.js";
import { h } from "../dom.js";
import { clock, count, counted, number, percent } from "../format.js";
import { load } from "../loading.js";
import { state } from "../state.js";
import { button, buttons, card, dial, empty, problem, select, small, table, tags, term } from "../widgets.js";
import { commands } from "./controls.js";

const SECONDS_SHELVED = 3600;
const CLOSED_SHOWN = 20;
const VERDICTS = { false: "false alarm", normal: "new normal" };
const FATES = { added: "new", dropped: "would not ring" };

const look = (source, focus) => load({ trend: { source, focus } });

function standing(alarm) {
  if (alarm.state === "shelved") return `shelved until ${clock(alarm.shelved_until)}`;
  const fault = alarm.lost ? "data lost" : alarm.active ? "ringing" : "cleared";
  return alarm.acknowledged === null ? `${fault}, not acknowledged` : `${fault}, acknowledged by ${alarm.acknowledged_by}`;
}

function entry(alarm) {
  const action = (text, onclick, attributes) => button(text, onclick, { key: text, class: "small", "aria-label": `${text.replace("…", "")}: alarm ${alarm.id}`, ...attributes });
  const blame = alarm.blame.map(({ channel, actual, expected }) => `${channel} read ${number(actual)}, not ${number(expected)}`);
  return h(
    "div",
    { key: alarm.id, class: `entry alarm ${alarm.state}` },
    h("p", {}, h("b", {}, `${alarm.id}. ${alarm.name ?? (alarm.channels.join(", ") || "Alarm")}`),
      tags([alarm.named_by === "line" && "recognised", VERDICTS[alarm.verdict]].filter(Boolean))),
    small(`${clock(alarm.raised)} on ${alarm.source}; ${standing(alarm)}`),
    small(blame.join("; ")),
    buttons(
      action("Acknowledge", () => acknowledge(alarm), { class: "small primary", disabled: alarm.acknowledged !== null }),
      action("Show", () => look(alarm.source, [alarm.first, alarm.raised])),
      alarm.state === "shelved"
        ? action("Unshelve…", () => handle(alarm, "unshelve"))
        : action("Shelve…", () => handle(alarm, "shelve", { seconds: SECONDS_SHELVED }), { disabled: alarm.state === "closed" }),
      !alarm.verdict && [action("False…", () => handle(alarm, "false")), action("New normal…", () => handle(alarm, "normal"))],
      action("Name…", () => handle(alarm, "name", { label: alarm.name ?? "" })),
      (alarm.verdict || alarm.name) && action("Undo…", () => handle(alarm, "undo")),
      alarm.lost && alarm.active && action("Clear…", () => handle(alarm, "clear")),
    ),
  );
}

/** One that closes keeps its place, or the next one's buttons would come under the finger. */
function alarmList({ alarms: open, closed_alarms: closed }) {
  const [kept, hidden] = [true, false].map((wanted) => closed.filter((alarm) => state.listedAlarms.includes(alarm.id) === wanted));
  const listed = [...open, ...kept].sort((one, other) => one.id - other.id);
  const waiting = open.filter((alarm) => alarm.acknowledged === null);
  const forAll = buttons(
    button("Acknowledge all", () => acknowledge(...waiting), { class: "small", disabled: !waiting.length }),
    button("Hide closed", hideClosedAlarms, { class: "small", disabled: !kept.length }),
  );
  return card("alarm-list", term("Alarms"), small(`${count(open.length)} open`), forAll, listed.length ? listed.map(entry) : empty("No alarm is open."),
    hidden.length > 0 && h("details", {}, h("summary", {}, `${count(hidden.length)} closed`), hidden.slice(0, CLOSED_SHOWN).map(entry)));
}

function sensitivity({ counts, ringing, frames, problems, previewed, is_changed: isChanged }) {
  const controls = { values: [[["sensitivity"], 100 * state.console.sensitivity]], problems };
  const change = (values, format) => values.map(format).join(" → ");
  return card(
    "sensitivity",
    "On the recorded history",
    small(counted(frames, "frame")),
    state.console.sensitivity !== null && dial(controls, ["sensitivity"], "Sensitivity, %", [-4, 1.3]),
    h("p", { id: "preview" }, previewed < 1
      ? `Going through the history: ${count(100 * previewed)}%`
      : [h("b", {}, change(counts, count)), ` alarm${counts.at(-1) === 1 ? "" : "s"}, ringing for `, h("b", {}, change(ringing, percent)), " of the time"]),
    problem(state.notice),
    state.console.sensitivity !== null && commands({ isChanged, problems }),
  );
}

function raised({ alarms, source, counts }) {
  const rows = alarms.map(({ first, clock: at, began, frames, channels, fate }) => [
    [button(began === null ? `frame ${count(first)}` : clock(began), () => look(source, [first, at]), { class: "link" }), tags([FATES[fate]].filter(Boolean))],
    count(frames),
    channels.join(", "),
  ]);
  return card("raised", counts.length > 1 ? "The new sensitivity would have raised" : "This sensitivity raises", alarms.length < counts.at(-1) && small("The latest"),
    rows.length ? table(["From", "Frames", "Most to blame"], rows) : empty("No alarm."));
}

function trend(history, hasLine) {
  const { sources, source, chart: scores, channels } = history;
  const choices = buttons(
    state.trend.focus && button("Show all", () => look(source, null), { class: "small" }),
    sources.length > 1 && select("Source", sources, source, (name) => look(name, null)),
  );
  return [
    card("score", term("Score and limit"), choices, chart("score-chart", "The score against its limit", scores)),
    hasLine && history.counts.length > 1 && raised(history),
    channels.length > 0 && card("blame", term("Channels to blame"), small(state.trend.focus ? "For the alarm on show" : "For the latest alarm"),
      channels.map(({ name, chart: figure }, at) => chart(`channel-chart-${at}`, `Actual and expected ${name}`, figure))),
  ];
}

export function alarmsTab() {
  const [history, line] = [state.alarms, state.console.line?.overview];
  const hasFrames = history?.sources?.length > 0;
  return [
    h("div", { id: "alarm-charts", class: "column", "aria-busy": history?.previewed < 1 }, hasFrames ? trend(history, Boolean(line)) : empty(history?.sources && history.is_current ? "No frame has been judged yet." : "Reading the history…")),
    h("div", { id: "alarm-lists", class: "column" }, hasFrames && sensitivity(history), line ? alarmList(line) : hasFrames && raised(history)),
  ];
}
