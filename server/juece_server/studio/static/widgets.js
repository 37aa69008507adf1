// The parts that several views use.

import { fill, h, t, translate } from "./dom.js";

const controls = new WeakMap(); // for each edited object, its keys' controls
let groups = 0;

/** Tell the page of an edit that no field has reported. */
export const changed = (type = "input") => dispatchEvent(new Event(type));
export const onChange = (listener) => ["input", "change"].map((type) => addEventListener(type, listener));

/** A part that is drawn from `read()`, and again after any edit that gives that another value. */
export function live(read, draw) {
  let last = read();
  const element = h(".live", [draw(last)]);
  element.refresh = () => {
    if (last === (last = read())) return;
    translate(fill(element, draw(last)));
    refresh(element);
  };
  return element;
}

const refresh = (root) => root.querySelectorAll(".live").forEach((element) => element.refresh());
onChange(() => refresh(document));

export const card = (title, ...children) => h("section.card", title && h("h2", title), ...children);
export const group = (title, ...children) => h("fieldset", h("legend", title), ...children);
export const field = (label, control) => h("label.field", h("span", label), control);
export const button = (kind, label, onclick, more) =>
  h(`button.${kind}`, { type: "button", onclick, ...more }, label);
export const problem = (error) =>
  h("p.problem", { role: "alert" }, error.wording ? t(error.wording) : error.message);
export const heading = (title, about) => h("header.heading", h("h1", { tabindex: -1 }, title), h("p", about));
export const empty = (title, hint) =>
  h(".empty", h(".sketch", h("i"), h("i"), h("i")), h("strong", title), h("p", hint));

export const stats = (...pairs) =>
  h(
    "dl.stats",
    pairs.map(([label, value, unit]) => h("", h("dt", label), h("dd", value, unit && h("small", unit)))),
  );

export const controlOf = (object, key) => controls.get(object)?.[key];

/** Make a control the one beside which a mistake in `object[key]` is shown. */
export function standFor(control, object, key) {
  controls.set(object, { ...controls.get(object), [key]: control });
  control.dataset.field = key;
  return control;
}

/** A control that writes to `object[key]`. */
export function bound(selector, object, key, attributes = {}, ...children) {
  const PROPERTY = { number: "valueAsNumber", range: "valueAsNumber", checkbox: "checked" };
  const oninput = ({ target }) => (object[key] = target[PROPERTY[attributes.type] ?? "value"]);
  const shown = { [attributes.type === "checkbox" ? "checked" : "value"]: object[key] ?? "" };
  return standFor(h(selector, { ...attributes, ...shown, oninput }, children), object, key);
}

export const check = (label, object, key) =>
  h("label.check", bound("input", object, key, { type: "checkbox" }), label);

export const select = (object, key, options, attributes) =>
  bound("select", object, key, attributes, ...options.map(([value, text]) => h("option", { value }, text)));

export const number = (label, object, key, min, max, step = 1) =>
  field(label, bound("input", object, key, { type: "number", min, max, step, required: true }));

/** Radio buttons in a strip. `options` holds pairs of a value and a label. */
export function segments(label, options, chosen, choose, kind = "segments") {
  const name = `group-${groups++}`;
  const radio = ([value, text]) =>
    h(
      "label",
      h("input", { type: "radio", name, checked: value === chosen, onchange: () => choose(value) }),
      h("span", text),
    );
  return h(`.${kind}`, { role: "radiogroup", "aria-label": label }, options.map(radio));
}

/** Each cell knows its heading, since a table that does not fit is shown as a block for each row. */
export function table(headings, rows, kind = "figures") {
  const heading = (text) => h("th", { scope: "col" }, text);
  const cell = (content, place) => h("td", { "data-heading": headings[place] }, content);
  const body = rows.map((row) => h("tr", row.map(cell)));
  return h(
    ".scroll",
    { tabindex: 0 },
    h(`table.${kind}`, h("thead", h("tr", headings.map(heading))), h("tbody", body)),
  );
}

export function save(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

export const download = (label, name, content) => button("quiet", label, () => save(name, content));
