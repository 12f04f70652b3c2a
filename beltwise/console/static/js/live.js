// The running line.

import { ask } from "./api.js";
import { $, clock, count, draw, el, empty, fill, number, percent, sentence, small, table, tags, tile, toast } from "./page.js";

const SVG = "http://www.w3.org/2000/svg";
const milliseconds = (seconds) => `${number(1000 * seconds)} ms`;
const summary = (differences) =>
  differences.map(({ setting, before, after }) => `${setting} ${before ?? "unset"} → ${after ?? "unset"}`).join("; ");

function sparkline(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const points = values.map((value, at) => [(54 * at) / (values.length - 1), 12 - (11 * (value - low)) / (high - low || 1)]);
  const [svg, line] = ["svg", "polyline"].map((tag) => document.createElementNS(SVG, tag));
  line.setAttribute("points", points.join(" "));
  svg.append(line);
  return svg;
}

function frames([feature, readings]) {
  const values = readings.filter((value) => value !== null);
  const mean = values.length ? values.reduce((sum, value) => sum + value) / values.length : null;
  const title = `${feature}: ${readings.map(number).join(", ")}`;
  return el("div", { title }, number(mean), small(` ${feature}`), values.length > 1 && sparkline(values));
}

function labelButtons({ source, item, label }, classes) {
  const buttons = classes.map((name) => {
    const ariaLabel = `Label item ${item} as ${name}`;
    const onclick = async () => {
      try {
        await ask("label", { source, item, label: name });
        for (const button of buttons) button.ariaPressed = button.textContent === name;
      } catch (error) {
        toast(sentence(error));
      }
    };
    return el("button", { className: "small", ariaLabel, ariaPressed: name === label, onclick }, name);
  });
  return el("div", { className: "buttons" }, buttons);
}

function latencyTile(title, seconds) {
  return seconds ? tile(title, milliseconds(seconds[0]), `99% within ${milliseconds(seconds[1])}`) : tile(title, null, "No recent items");
}

function showTiles(line) {
  const state = !line.is_running ? "Stopped" : line.is_current ? "Running" : "Catching up";
  fill(
    "live-tiles",
    tile("Line and model", state, line.model),
    tile("Items per second", number(line.rate), `${count(line.items_decided)} in all`),
    tile("Rejected", line.rejected === null ? null : percent(line.rejected), "In the last 10 s"),
    line.latency ? latencyTile("Sensor to service", line.latency) : latencyTile("Time to decide", line.turn),
    tile("Cost per item", line.cost === null ? null : number(line.cost), line.cost === null ? "Needs an audit" : "Since the start"),
  );
}

function showRecent({ items, classes }) {
  if ($("recent").matches(":hover, :has(:focus-visible)")) return;
  const rows = items.map((item) => [
    [String(item.item), el("br"), small(item.source)],
    [item.action, " ", ...tags(item.flags)],
    el("div", { className: "frames" }, item.frames.map(frames)),
    labelButtons(item, classes),
  ]);
  fill("recent", rows.length ? table(["Item", "Action", "Frames", "Label"], rows) : empty("No items yet."));
}

function showShadow(shadow) {
  $("end-shadow").hidden = !shadow;
  if (!shadow) return fill("shadow-view", empty("Run a draft in shadow to see what it would do, to no effect."));
  const total = shadow.moves.reduce((sum, move) => sum + move.items, 0);
  const rows = shadow.moves.map((move) => [move.before, move.after, move.label ?? "none yet", count(move.items)]);
  fill(
    "shadow-view",
    small(summary(shadow.differences)),
    el("p", {}, shadow.error ?? `${count(total)} of ${count(shadow.items)} items would have got another action.`),
    total > 0 && table(["Line", "Shadow", "Label", "Items"], rows),
  );
}

function showAlarms({ troubles, events, sources }) {
  const faults = troubles.map(({ source, channels, shifts, proposal }) => {
    const moved = Object.entries(proposal?.shifts ?? shifts).map(([name, shift]) =>
      `${name} has moved ${number(shift)} sd, and ${proposal ? "a correction is proposed" : "is corrected"}`);
    const broken = Object.entries(channels).map(([name, health]) => `${name} is ${health}`);
    return el("p", { className: "note" }, `${source}: ${[...broken, ...moved].join("; ")}`);
  });
  fill(
    "alarms",
    faults.length ? faults : el("p", {}, `No sensor fault is known, on ${count(sources)} source${sources === 1 ? "" : "s"}.`),
    events.toReversed().map(({ time, kind, message }) => el("p", {}, tags([kind]), ` ${message} `, small(clock(time)))),
  );
}

function showChanges({ changes, can_undo: canUndo }) {
  const lines = changes.map(({ time, who, is_undo: isUndo, differences }) =>
    el("p", {}, el("b", {}, who), ` ${isUndo ? "undid" : "applied"}: ${summary(differences)} `, small(clock(time))));
  fill("changes", lines.length ? lines : empty("None has been made from the console."));
  $("undo").disabled = !canUndo;
}

export async function showLive() {
  const line = await ask("live", { rejects_only: $("rejects-only").checked });
  showTiles(line);
  showRecent(line);
  showShadow(line.shadow);
  showAlarms(line);
  showChanges(line);
  await Promise.all(Object.entries(line.charts).map(([name, figure]) => draw(`${name}-chart`, figure)));
}
