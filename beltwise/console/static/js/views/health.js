// A line's health, large and small. Each level has its own sign and words, so that colour is never the only cue.

import { h } from "../dom.js";

export const SIGNS = { healthy: "✔", attention: "▲", down: "✖" };
const TROUBLES_SHOWN = 5;

export const brand = () => h("h1", {}, h("img", { src: "icon.svg", width: 24, height: 24, alt: "" }), h("span", {}, "Beltwise"));
export const withoutContact = (said) => ({ level: "down", title: "No contact", troubles: [{ said, remedy: "The line itself may still be running." }] });
export function healthPanel({ level, title, troubles }) {
  const more = troubles.length - TROUBLES_SHOWN;
  return h(
    "section",
    { id: "health", class: `health panel ${level}`, role: "status" },
    h("b", {}, `${SIGNS[level]} ${title}`),
    troubles.slice(0, TROUBLES_SHOWN).map(({ said, remedy }) => h("p", {}, said, " ", h("span", {}, remedy))),
    more > 0 && h("p", {}, `And ${more} more. \`beltwise status\` lists them all.`),
  );
}

/** Its height never changes, so that nothing moves under a finger when trouble comes. */
export function healthStrip({ level, title, troubles }, onclick) {
  const more = troubles.length > 1 && ` (1 of ${troubles.length})`;
  return h(
    "button",
    { id: "health", type: "button", class: `health strip ${level}`, onclick },
    h("span", { role: "status" }, h("b", {}, `${SIGNS[level]} ${title}`, more), " ", troubles[0]?.said),
  );
}
