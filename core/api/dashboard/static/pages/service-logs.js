// A service's events, and its programs' output on every node, as they come.

import { stream } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { query } from "../lib/query.js";
import { may } from "../model/session.js";
import { card, denied, filterBox, loaded, quiet, segments } from "../parts/widgets.js";

/** @typedef {{number: number, kind: string, source: string, text: string}} Line */

const maxLines = 1000;
const maxLineLength = 4000;
/** A program that floods its log is drawn no more often than this, in ms. */
const pace = 100;

const view = { text: "", kind: "" };

/**
 * @param {Doc.LogLine} line
 * @param {number} number
 * @returns {Line}
 */
function lineOf({ node, resource, text = "", event, error }, number) {
  const source = [node, resource].filter(Boolean).join(" ");
  if (event) return { number, source, kind: "event", text: `${moment(event.time)} ${event.kind}: ${event.message}` };
  if (error) return { number, source, kind: "event error", text: error };
  return { number, source, kind: "output", text: text.length > maxLineLength ? `${text.slice(0, maxLineLength)}…` : text };
}

/**
 * @param {string} service
 * @param {AbortSignal} signal
 * @param {(lines: Line[]) => void} publish
 */
async function follow(service, signal, publish) {
  /** @type {Line[]} */
  let lines = [];
  let number = 0;
  for await (const documents of stream("logs", { query: { service, last: 200, follow: true }, signal })) {
    lines = [...lines, ...documents.slice(-maxLines).map((line) => lineOf(line, number++))].slice(-maxLines);
    publish(lines);
    await new Promise((resolve) => setTimeout(resolve, pace));
  }
  return lines;
}

/** @param {Line[]} all */
function log(all) {
  const wanted = view.text.toLowerCase();
  const lines = all.filter(({ kind, source, text }) => kind.startsWith(view.kind) && `${source} ${text}`.toLowerCase().includes(wanted));
  if (lines.length === 0) return quiet(all.length === 0 ? "Nothing has been logged." : "No line matches.");
  return h(
    "div",
    { class: "log", tabindex: 0, role: "group", "aria-label": "Lines" },
    h(
      "div",
      null,
      lines.map(({ number, kind, source, text }) => h("p", { key: number, class: kind }, h("span", null, source), h("span", null, text))),
    ),
  );
}

/** @param {Doc.Service} service */
export function logsTab({ name }) {
  if (!may("logs")) return card("Logs", null, denied("read logs"));
  /** @type {import("../lib/query.js").Answer<Line[]>} */
  const answer = query(`logs ${name}`, (signal, publish) => follow(name, signal, publish), { every: 1000 });
  const tools = [
    segments(
      [
        ["", "All"],
        ["output", "Output"],
        ["event", "Events"],
      ],
      view.kind,
      (kind) => (view.kind = kind),
    ),
    filterBox("Filter lines", view.text, (text) => (view.text = text)),
  ];
  return card("Logs", tools, loaded(answer, log));
}
