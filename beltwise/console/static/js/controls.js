// The policy's controls. They only report what was moved; the server says what policy that makes.

import { $, el, fill, options, table } from "./page.js";

const brief = (value) => Number(value.toPrecision(4));
const setUnlessTyping = (input, value) => {
  if (input !== document.activeElement || input.type === "range") input.value = value;
};

function numberInput(label, onValue, limits = {}) {
  const input = el("input", { type: "number", step: "any", required: true, ariaLabel: label, ...limits });
  input.oninput = () => input.checkValidity() && onValue(input.valueAsNumber);
  return input;
}

/** A number with a logarithmic slider, which runs between two powers of ten. */
function dial(label, [min, max], onValue) {
  const slider = el("input", { type: "range", min, max, step: 0.05, ariaLabel: `${label}, slider` });
  const slide = (value) => Object.assign(slider, { value: Math.log10(value || 1e-99), ariaValueText: value });
  const input = numberInput(label, (value) => slide(value) && onValue(value), { min: 1e-12 });
  slider.oninput = () => {
    slider.ariaValueText = input.value = Number((10 ** slider.valueAsNumber).toPrecision(2));
    onValue(input.valueAsNumber);
  };
  return {
    element: el("div", {}, el("label", { className: "field" }, label, input), slider),
    input,
    show(value) {
      if (slider === document.activeElement || input === document.activeElement) return;
      input.value = brief(value);
      slide(value);
    },
  };
}

export class Controls {
  /** `onEdit` hears each change, as the server's `Edit` has it. */
  constructor(onEdit) {
    this.onEdit = onEdit;
    this.dials = {
      miss: dial("Cost of a miss", [-1, 5], (miss) => onEdit({ miss })),
      false_alarm: dial("Cost of a false alarm", [-2, 4], (false_alarm) => onEdit({ false_alarm })),
      prior: dial("Share of the class, %", [-3, 1.95], (share) => onEdit({ prior: share / 100 })),
    };
    this.rate = dial("At most, %", [-3, 1.7], () => onEdit({}));
    this.ppm = dial("At most, per million", [0, 5], () => onEdit({}));
    this.ppm.show(1000);
    fill("costs", this.dials.miss.element, this.dials.false_alarm.element);
    fill("prior", this.dials.prior.element);
    fill("cap-rate", this.rate.element, this.ppm.element);
    for (const id of ["target", "cap-on", "confidence"]) $(id).oninput = () => this.choose(this.mode);
    for (const button of document.querySelectorAll("[data-mode]")) button.onclick = () => this.choose(button.dataset.mode);
  }

  /** Go back to the policy in force. */
  reset({ classes, policy, has_one_target }) {
    const target = this.target;
    this.classes = classes;
    fill("target", options(classes));
    Object.assign($("target"), { value: policy.target ?? target ?? "", disabled: has_one_target });
    $("cap-on").value = policy.max_false_alarm ? "false_alarm" : "miss";
    $("confidence").value = brief(100 * (policy.confidence ?? 0.95));
    this.rate.show(100 * (policy.max_miss ?? policy.max_false_alarm ?? 0.05));
    this.arrange(policy.max_miss || policy.max_false_alarm ? "cap" : this.mode === "matrix" ? "matrix" : "costs");
  }

  get target() {
    return $("target").value || null;
  }

  get cap() {
    if (this.mode !== "cap") return null;
    const on = $("cap-on").value;
    const rate = on === "outgoing" ? this.ppm.input.valueAsNumber / 1e6 : this.rate.input.valueAsNumber / 100;
    return { on, rate, confidence: $("confidence").valueAsNumber / 100 };
  }

  choose(mode) {
    this.arrange(mode);
    this.onEdit({});
  }

  arrange(mode) {
    this.mode = mode;
    for (const button of document.querySelectorAll("[data-mode]")) {
      button.ariaPressed = button.dataset.mode === mode;
      $(button.dataset.mode).hidden = button.dataset.mode !== mode;
    }
    $("prior").hidden = mode === "matrix";
    this.ppm.element.hidden = $("cap-on").value !== "outgoing";
    this.rate.element.hidden = !this.ppm.element.hidden;
  }

  show(values) {
    $("target").value = values.target;
    this.dials.miss.show(values.miss);
    this.dials.false_alarm.show(values.false_alarm);
    this.dials.prior.show(100 * values.prior);
    const shape = JSON.stringify([this.classes, values.actions]);
    if (shape !== this.shape) this.buildMatrix(values.actions);
    this.shape = shape;
    this.cells.forEach((row, k) => row.forEach((input, a) => setUnlessTyping(input, values.loss[k][a])));
    // Shares are scaled to add up to 100, which must wait until the user has left them.
    if (!this.shares.includes(document.activeElement)) {
      this.shares.forEach((input, k) => (input.value = brief(100 * values.priors[k])));
    }
  }

  buildMatrix(actions) {
    const byName = (names, values) => Object.fromEntries(names.map((name, at) => [name, values[at]]));
    const read = (inputs) => inputs.map((input) => input.valueAsNumber);
    const sendLoss = () => this.onEdit({ loss: byName(this.classes, this.cells.map((row) => byName(actions, read(row)))) });
    const sendShares = () => this.onEdit({ priors: byName(this.classes, read(this.shares)) });
    this.cells = this.classes.map((name) => actions.map((action) => numberInput(`Cost of ${action} for ${name}`, sendLoss)));
    this.shares = this.classes.map((name) => numberInput(`Share of ${name}, %`, sendShares, { min: 0 }));
    const rows = this.classes.map((name, k) => [name, this.shares[k], ...this.cells[k]]);
    fill("matrix", table(["", "%", ...actions], rows));
  }
}
