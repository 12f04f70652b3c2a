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

export const chart = (id, label, figure) =>
  h("div", { id, class: "chart", role: "img", "aria-label": label, after: (element) => draw(element, figure) });

/** Resolves once all the charts are painted. */
export const allDrawn = () => Promise.all(drawing.splice(0));

/** Where only the threshold's line has moved, that alone is drawn again. */
function draw(element, figure) {
  if (element.figure === figure) return;
  const { shapes = [], ...layout } = figure.layout;
  const [content, line] = [JSON.stringify([figure.data, layout]), shapes[0]];
  if (element.content !== content || shapes.length !== (element.figure.layout.shapes ?? []).length) {
    resizing.observe(element);
    drawing.push(Plotly.react(element, figure.data, { ...layout, shapes }, { displayModeBar: false }));
  } else if (line) {
    drawing.push(Plotly.relayout(element, { "shapes[0].x0": line.x0, "shapes[0].x1": line.x1 }));
  }
  Object.assign(element, { figure, content });
}
