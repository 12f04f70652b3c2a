// Numbers, times and changes, as text.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const BRIEF = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const count = (value) => WHOLE.format(value);
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const number = (value) => (value === null ? "–" : (Math.abs(value) >= 100 ? WHOLE : BRIEF).format(value));
export const percent = (value) => `${value > 0.9 && value < 1 ? Math.min(Number((100 * value).toFixed(2)), 99.99) : number(100 * value)}%`;
export const signed = (value) => `${value > 0 ? "+" : ""}${number(value)}`;
export const clock = (seconds) => new Date(1000 * seconds).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });
export const sum = (values) => values.reduce((total, value) => total + value, 0);

export const summary = (differences) =>
  differences.map(({ setting, before, after }) => `${setting}: ${before ?? "unset"} → ${after ?? "unset"}`).join("; ");
