// Builds elements. A string always becomes text, never markup.

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {Partial<HTMLElementTagNameMap[T]>} properties @param {Child[]} children
 * @returns {HTMLElementTagNameMap[T]}
 */
export function h(tag, properties = {}, ...children) {
  return fill(Object.assign(document.createElement(tag), properties), children);
}

/** Replaces an element's children. @template {Element} E @param {E} element @param {Child[]} children */
export function fill(element, ...children) {
  const nodes = document.createDocumentFragment();
  /** @param {Child} child */
  const add = (child) => {
    if (Array.isArray(child)) child.forEach(add);
    else if (child || child === 0) nodes.append(typeof child === "number" ? String(child) : child);
  };
  add(children);
  element.replaceChildren(nodes);
  return element;
}

const CONTROLS = "a, button, input, select, summary, textarea";

/** What tells a control from the others, and stays the same when it is drawn anew. @param {Element | null} control */
export function nameOfControl(control) {
  const name = control?.ariaLabel ?? control?.closest(".field")?.querySelector("label")?.textContent;
  return control?.matches(CONTROLS) ? `${control.tagName} ${name ?? control.getAttribute("href") ?? control.textContent}` : undefined;
}

/** Gives the focus to the control of this name, and says whether there is one. @param {Element} within @param {string | undefined} name */
export function focusNamed(within, name) {
  const controls = /** @type {HTMLElement[]} */ ([...within.querySelectorAll(CONTROLS)]);
  const found = name === undefined ? undefined : controls.find((each) => nameOfControl(each) === name);
  found?.focus({ preventScroll: true });
  return !!found;
}

/** As `fill`, but a control that is drawn anew keeps the focus. @template {Element} E @param {E} element @param {Child[]} children */
export function redraw(element, ...children) {
  const focused = element.contains(document.activeElement) ? nameOfControl(document.activeElement) : undefined;
  focusNamed(fill(element, children), focused);
  return element;
}

/** @param {string} className @param {Child[]} children */
export const div = (className, ...children) => h("div", { className }, children);

/** @param {string} className @param {Child[]} children */
export const span = (className, ...children) => h("span", { className }, children);

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** @param {string} href @param {Child[]} children */
export const link = (href, ...children) => h("a", { href }, children);

/** @param {string} tag @param {Record<string, string>} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, children);
}

let lastId = 0;
export const newId = () => `e${++lastId}`;

const CIRCLE = "M10 2.5a7.5 7.5 0 1 0 0 15 7.5 7.5 0 0 0 0-15z";
const ICONS = {
  alert: `${CIRCLE}M10 6.5v4M10 13.4v.1`,
  blocks: "M3 3h5.5v5.5H3zM11.5 3H17v5.5h-5.5zM3 11.5h5.5V17H3zM11.5 11.5H17V17h-5.5z",
  chart: "M2.5 10.5h3l2.5-6 4 11 2.5-5h3",
  check: "m4.5 10.5 3.5 3.5 7.5-8",
  cross: "m5.5 5.5 9 9M14.5 5.5l-9 9",
  dash: "M6 10h8",
  down: "M10 4.5v11M5.5 11l4.5 4.5 4.5-4.5",
  filter: "M3 4.5h14l-5.3 6.3v5l-3.4-1.6v-3.4z",
  gauge: "M4.2 15.5a7.5 7.5 0 1 1 11.6 0zM10 11.5l3-4",
  inbox: "M2.5 11 5 4h10l2.5 7v5h-15zM2.5 11H7l1 2h4l1-2h4.5",
  leave: "M8 3.5H4v13h4M8.5 10H17M13.5 6.5 17 10l-3.5 3.5",
  link: "M8.5 11.5l3-3M9 6l1.3-1.3a3.5 3.5 0 0 1 5 5L14 11M11 14l-1.3 1.3a3.5 3.5 0 0 1-5-5L6 9",
  play: "M6 3.8v12.4L16 10z",
  plus: "M10 4.5v11M4.5 10h11",
  send: "M17 3 3 8.5l5.8 2.7L11.5 17zM17 3l-8.2 8.2",
  shield: "M10 2.5 3.8 4.8v5c0 3.7 2.5 6.3 6.2 7.7 3.7-1.4 6.2-4 6.2-7.7v-5zM7.5 10l1.8 1.8 3.3-3.6",
  sliders: "M3 6h7M14 6h3M3 14h3M10 14h7M12 4a2 2 0 1 0 0 4 2 2 0 0 0 0-4zM8 12a2 2 0 1 0 0 4 2 2 0 0 0 0-4z",
  theme: `${CIRCLE}M10 2.5v15M10 7l4-3M10 11.5l6.5-5M10 16l7.4-5.5`,
  up: "M10 15.5v-11M5.5 9 10 4.5 14.5 9",
};

/** @typedef {keyof typeof ICONS} Icon */

/** @param {Icon} name */
export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));
}
