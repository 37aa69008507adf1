// Elements and words. A string only ever becomes a text node, so nothing that a user wrote is read as markup.

const SVG = new Set(["svg", "path", "circle", "rect", "polyline", "text", "title"]);
const PROPERTIES = new Set(["value", "checked"]);

export let language =
  localStorage.getItem("juece.language") ?? (navigator.language.startsWith("zh") ? "zh" : "en");

/** A text node that follows the page's language. Also takes a scenario's `{en, zh}`. */
export function t(en, zh) {
  const wording = zh === undefined ? en : { en, zh };
  return Object.assign(new Text(wording[language]), { wording });
}

export function setLanguage(next) {
  language = next;
  localStorage.setItem("juece.language", next);
  translate(document.body);
  dispatchEvent(new Event("language"));
}

/** For a part that was off the page when the language changed. */
export function translate(node) {
  if (node.wording) node.nodeValue = node.wording[language];
  for (const part of [...node.childNodes, ...(node.attributes ?? [])]) translate(part);
}

/** The value with each `{en, zh}` in it replaced by one of the two. */
export function localised(value, spoken) {
  if (Array.isArray(value)) return value.map((inner) => localised(inner, spoken));
  if (value === null || typeof value !== "object") return value;
  if ("en" in value) return value[spoken];
  return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, localised(inner, spoken)]));
}

/** `h("p.note", {attributes}, ...children)`. The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  fill(element, children);
  for (const [name, value] of Object.entries(attributes)) set(element, name, value);
  return element;
}

function set(element, name, value) {
  if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
  else if (name.startsWith("--")) element.style.setProperty(name, value);
  else if (PROPERTIES.has(name)) element[name] = value;
  else if (value instanceof Text) {
    element.setAttribute(name, value.data);
    element.getAttributeNode(name).wording = value.wording;
  } else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : value);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;
export const count = (number) => Math.round(number).toLocaleString("en");
export const figure = (number) => (number < 100 ? number.toFixed(1) : count(number));
