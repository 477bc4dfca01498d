// Pages describe elements with h(), and patch() changes only what differs, so that focus, selection and scrolling
// outlast a live update. A string can only become a text node or an attribute's value, never markup.

import { redraw } from "./redraw.js";

/**
 * @typedef {object} Hooks
 * @property {string | number} [key] tells an element from its siblings
 * @property {Record<string, string>} [style]
 * @property {Record<string, (event: any) => unknown>} [on] handlers by event; a redraw follows each
 * @property {(element: any) => void} [mounted] is called once the element is in the page
 */
/** @typedef {Hooks & Record<string, unknown>} Props */
/** @typedef {{tag: string, props: Props, children: View[]}} Tag */
/** @typedef {Tag | string} View */
/** @typedef {View | number | false | null | undefined | Child[]} Child */

const svgTags = new Set(["svg", "path"]);
const hooks = new Set(["key", "style", "on", "mounted"]);

/** @type {WeakMap<Node, Tag>} */
const drawn = new WeakMap();

/**
 * @param {string} tag
 * @param {Props | null} [props]
 * @param {...Child} children
 * @returns {Tag}
 */
export function h(tag, props, ...children) {
  return { tag, props: props ?? {}, children: children.flatMap(views) };
}

/**
 * What is left out stays as an empty text, so that its siblings keep their places.
 * @param {Child} child
 * @returns {View[]}
 */
function views(child) {
  if (Array.isArray(child)) return child.flatMap(views);
  return [typeof child === "number" ? String(child) : child || ""];
}

/**
 * Returns a function that draws again only for other inputs. patch() passes over a view that it has drawn before.
 * @template {unknown[]} Inputs
 * @param {(...inputs: Inputs) => Tag} draw must depend on nothing else
 * @param {number} size how many views are kept
 * @returns {(...inputs: Inputs) => Tag}
 */
export function remembered(draw, size) {
  /** @type {Map<string, Tag>} */
  const kept = new Map();
  return (...inputs) => {
    const key = JSON.stringify(inputs);
    const view = kept.get(key) ?? draw(...inputs);
    kept.delete(key);
    kept.set(key, view);
    if (kept.size > size) kept.delete([...kept.keys()][0]);
    return view;
  };
}

/** @param {View | undefined} view */
function identity(view) {
  return typeof view === "object" ? `${view.tag} ${view.props.key ?? ""}` : "text";
}

/**
 * @param {Element} parent
 * @param {View[]} children
 */
export function patch(parent, children) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) {
    const id = identity(drawn.get(node));
    if (!spare.get(id)?.push(node)) spare.set(id, [node]);
  }
  const nodes = children.map((view) => spare.get(identity(view))?.shift() ?? create(view));
  for (const node of [...spare.values()].flat()) node.remove();
  // To move an element takes its focus away, so the others move round it.
  const focused = nodes.findIndex((node) => node.contains(document.activeElement));
  let next = parent.firstChild;
  nodes.forEach((node, i) => {
    if (node === next || i === focused) next = node.nextSibling;
    else parent.insertBefore(node, next);
    update(node, children[i]);
  });
}

/** @param {View} view */
function create(view) {
  if (typeof view === "string") return document.createTextNode(view);
  return svgTags.has(view.tag) ? document.createElementNS("http://www.w3.org/2000/svg", view.tag) : document.createElement(view.tag);
}

/**
 * @param {ChildNode} node
 * @param {View} view
 */
function update(node, view) {
  if (typeof view === "string") {
    if (node.nodeValue !== view) node.nodeValue = view;
    return;
  }
  if (drawn.get(node) === view) return;
  const element = /** @type {HTMLElement} */ (node);
  const before = drawn.get(node)?.props;
  drawn.set(node, view);
  for (const name in { ...before, ...view.props }) {
    if (!hooks.has(name) && view.props[name] !== before?.[name]) setAttribute(element, name, view.props[name]);
  }
  for (const name in { ...before?.style, ...view.props.style }) element.style.setProperty(name, view.props.style?.[name] ?? null);
  for (const type in view.props.on) element.addEventListener(type, dispatch);
  patch(element, view.children);
  if (!before) view.props.mounted?.(element);
}

/**
 * @param {HTMLElement} element
 * @param {string} name
 * @param {unknown} value
 */
function setAttribute(element, name, value) {
  if (name === "value" || name === "checked") Object.assign(element, { [name]: value ?? "" });
  else if (value === undefined || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
  else element.setAttribute(name, String(value));
}

/** @param {Event} event */
function dispatch(event) {
  drawn.get(/** @type {Node} */ (event.currentTarget))?.props.on?.[event.type]?.(event);
  redraw();
}
