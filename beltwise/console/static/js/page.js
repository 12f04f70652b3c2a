// Building the page. Every string becomes a text node, so that a user's names are never markup.

export const $ = (id) => document.getElementById(id);

export function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat().filter((child) => child);

export const fill = (id, ...children) => $(id).replaceChildren(...present(children));
export const small = (...text) => el("small", {}, ...text);
export const empty = (text) => el("p", { className: "empty" }, text);
export const tags = (names) => names.map((name) => el("span", { className: "tag" }, name));
export const options = (names) => names.map((name) => new Option(name, name));
export const sentence = (error) => `${error.message[0].toUpperCase()}${error.message.slice(1)}.`;

export function table(header, rows) {
  const row = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  return el("table", {}, row("th", header), rows.map((cells) => row("td", cells)));
}

/** A value of null is greyed out. */
export function tile(title, value, ...details) {
  const className = `card tile${value === null ? " unknown" : ""}`;
  return el("div", { className }, small(title), el("b", {}, value ?? "unknown"), details.map((line) => small(line)));
}

const resizing = new ResizeObserver((entries) => {
  for (const { target } of entries) if (target.offsetParent) Plotly.Plots.resize(target);
});

const drawn = new Map();

/** Where only the threshold's line has moved, that alone is drawn again. */
export function draw(id, { data, layout: { shapes = [], ...layout } }) {
  const content = JSON.stringify([data, layout]);
  const [line] = shapes;
  if (drawn.get(id) === content && line && $(id).layout.shapes?.length) {
    return Plotly.relayout($(id), { "shapes[0].x0": line.x0, "shapes[0].x1": line.x1 });
  }
  drawn.set(id, content);
  resizing.observe($(id));
  return Plotly.react($(id), data, { ...layout, shapes }, { displayModeBar: false });
}

let toastTimer;
export function toast(text) {
  fill("toast", text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill("toast"), 5000);
}

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const BRIEF = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
export const count = (value) => WHOLE.format(value);
export const number = (value) => (value === null ? "–" : (Math.abs(value) >= 100 ? WHOLE : BRIEF).format(value));
export const percent = (value) => `${value > 0.9 && value < 1 ? (100 * value).toFixed(2) : number(100 * value)}%`;
export const clock = (seconds) => new Date(1000 * seconds).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });
