// The small pieces that all pages are made of.

import { h } from "../lib/dom.js";
import { href } from "../lib/router.js";
import { session } from "../model/session.js";
import { icon } from "./icons.js";

/** @import { Child } from "../lib/dom.js" */

/** @param {State} state */
export function badge({ tone, word }) {
  // A replica must not look like a second owner where the word has no room.
  return h("span", { class: `badge ${tone}` }, icon(word === "replica" && tone === "good" ? "replica" : tone), h("span", null, word));
}

/** @param {string} word */
export function flag(word) {
  return h("span", { class: "flag" }, word);
}

/**
 * @param {"service" | "node"} kind
 * @param {string} name
 */
export function link(kind, name) {
  return h("a", { href: href(kind, name) }, name);
}

/** For a message that is all holdfast's own. */
export const anyCode = /`([^`]+)`/;

/**
 * A message of the agent's, which puts commands between backquotes.
 * @param {string} text
 * @param {RegExp} code by default only holdfast's commands, as the rest may be a program's own words
 */
export function prose(text, code = /`(holdfast [^`]+)`/) {
  return text.split(code).map((part, i) => (i % 2 ? h("code", null, part) : part));
}

/** @param {string | undefined} text a command, or a sentence that may name one */
export function remedy(text) {
  return text && h("div", { class: "remedy" }, text.startsWith("holdfast ") ? h("code", null, text) : prose(text, anyCode));
}

/**
 * @param {Note} note
 * @param {...Child} about goes in small type above it
 */
export function note({ tone, text, remedy: fix }, ...about) {
  const label = about.length > 0 && h("p", { class: "about" }, about);
  return h("li", { class: `note ${tone}` }, icon(tone), h("div", null, label, prose(text), remedy(fix)));
}

/** @param {Note[]} list */
export function notes(list) {
  return (
    list.length > 0 &&
    h(
      "ul",
      { class: "notes" },
      list.map((each) => note(each)),
    )
  );
}

/**
 * @param {string} title
 * @param {Child} tools go beside the title
 * @param {...Child} body
 */
export function card(title, tools, ...body) {
  return h("section", { class: "card", key: title, "aria-label": title }, h("header", null, h("h2", null, title), tools), body);
}

/**
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
export function table(headings, rows) {
  return h(
    "div",
    { class: "scroll" },
    h(
      "table",
      { class: "list" },
      h(
        "thead",
        null,
        h(
          "tr",
          null,
          headings.map((heading) => h("th", { scope: "col" }, heading)),
        ),
      ),
      h(
        "tbody",
        null,
        rows.map((cells) =>
          h(
            "tr",
            null,
            cells.map((cell) => h("td", null, cell)),
          ),
        ),
      ),
    ),
  );
}

/** @param {...Child} text */
export function quiet(...text) {
  return h("p", { class: "quiet" }, text);
}

/** @param {string} text */
export function pending(text) {
  return h("p", { class: "quiet pending" }, icon("busy"), text);
}

/**
 * Draws a query's value, or says why there is none.
 * @template T
 * @param {import("../lib/query.js").Answer<T>} answer
 * @param {(value: T) => Child} draw
 * @returns {Child}
 */
export function loaded({ value, error }, draw) {
  return [error && notes([{ tone: "warn", text: error }]), value === undefined ? !error && pending("Loading…") : draw(value)];
}

/** @param {string} what */
export function denied(what) {
  return quiet(`The ${session.user?.role} role may not ${what}.`);
}

/** @param {string} text */
export function missing(text) {
  return h("div", { class: "missing" }, h("h1", null, text), h("a", { href: href() }, "Go to the overview"));
}

/**
 * The top of a service's or a node's page.
 * @param {string} kind
 * @param {string} name
 * @param {Child} states
 * @param {Child} buttons
 */
export function heading(kind, name, states, buttons) {
  return h(
    "div",
    { class: "heading" },
    h(
      "div",
      null,
      h("p", { class: "eyebrow" }, h("a", { href: href() }, "Overview"), ` / ${kind}`),
      h("div", { class: "title" }, h("h1", null, name), states),
    ),
    buttons,
  );
}

/**
 * @param {string} label
 * @param {string} value
 * @param {(value: string) => void} set
 */
export function filterBox(label, value, set) {
  const on = { input: (/** @type {{target: HTMLInputElement}} */ event) => set(event.target.value) };
  return h("input", { type: "search", placeholder: label, "aria-label": label, spellcheck: "false", value, on });
}

/**
 * One choice of a few.
 * @template T
 * @param {[T, string][]} choices each with its label
 * @param {T} chosen
 * @param {(choice: T) => void} choose
 */
export function segments(choices, chosen, choose) {
  return h(
    "div",
    { class: "segments", role: "group" },
    choices.map(([choice, label]) =>
      h("button", { type: "button", "aria-pressed": choice === chosen, on: { click: () => choose(choice) } }, label),
    ),
  );
}

/**
 * A dialog that keeps the focus while it is drawn, and gives it back.
 * @param {string} kind
 * @param {string} label
 * @param {() => unknown} closed
 * @param {...Child} body
 */
export function dialog(kind, label, closed, ...body) {
  const mounted = (/** @type {HTMLDialogElement} */ element) => element.showModal();
  return h("dialog", { class: kind, key: kind, "aria-label": label, closedby: "any", mounted, on: { close: closed } }, body);
}

/** Closes the dialog that an event came from. @param {{target: HTMLElement}} event */
export function dismiss(event) {
  event.target.closest("dialog")?.close();
}
