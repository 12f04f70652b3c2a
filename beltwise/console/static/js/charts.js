// Plotly's figures, as elements of a view.

import { h } from "./dom.js";

const drawing = [];
const resizing = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.isConnected) Plotly.Plots.resize(target).catch(() => {}); // it may be gone by then
    else {
      resizing.unobserve(target);
      Plotly.purge(target);
    }
  }
});

export function chart(id, label, figure) {
  const plot = h("div", { id, after: (element) => draw(element, figure) });
  return h("div", { key: id, class: "chart", role: "img", "aria-label": label }, plot, (figure.layout.shapes ?? []).map((shape) => mark(shape, figure.layout)));
}

/** Resolves once all the charts are painted. */
export const allDrawn = () => Promise.all(drawing.splice(0));

function draw(element, figure) {
  if (element.figure === figure) return;
  const { shapes, ...layout } = figure.layout;
  const content = JSON.stringify([figure.data, layout]);
  if (element.content !== content) {
    resizing.observe(element);
    drawing.push(Plotly.react(element, figure.data, layout, { displayModeBar: false }));
  }
  Object.assign(element, { figure, content });
}

/** A threshold's line or a policy's point lies over the plot, since Plotly would draw all of that again to move it. */
function mark(shape, { margin, xaxis, yaxis }) {
  const along = (value, [low, high], before, after) => `calc(${before}px + (100% - ${before + after}px) * ${(value - low) / (high - low)})`;
  const left = along(shape.xanchor ?? shape.x0, xaxis.range, margin.l, margin.r);
  const height = shape.type === "line" ? `top: ${margin.t}px; bottom: ${margin.b}px` : `bottom: ${along(shape.yanchor, yaxis.range, margin.b, margin.t)}`;
  return h("i", { class: shape.type, style: `left: ${left}; ${height}` });
}
