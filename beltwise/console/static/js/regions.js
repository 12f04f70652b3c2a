// Decision regions over two features.

import { ask } from "./api.js";
import { $, draw, fill, options, sentence } from "./page.js";

export function offerFeatures(features, onChoice) {
  ["feature-x", "feature-y"].forEach((id, at) => {
    const chosen = features.includes($(id).value) ? $(id).value : features[at];
    fill(id, options(features));
    Object.assign($(id), { value: chosen, oninput: onChoice });
  });
}

export async function showRegions(draft) {
  try {
    await draw("regions-chart", await ask("regions", { ...draft, x: $("feature-x").value, y: $("feature-y").value }));
    fill("regions-problem");
  } catch (error) {
    fill("regions-problem", sentence(error));
  }
}
