// A service's file, its earlier revisions, and what each changed.

import { call } from "../lib/api.js";
import { diff } from "../lib/diff.js";
import { h } from "../lib/dom.js";
import { decodeText, moment } from "../lib/format.js";
import { query } from "../lib/query.js";
import { href, route } from "../lib/router.js";
import { may } from "../model/session.js";
import { card, denied, flag, loaded, quiet, segments } from "../parts/widgets.js";

/** @import { Line } from "../lib/diff.js" */

let showChanges = true;

/**
 * @param {string} service
 * @param {number} revision
 * @param {AbortSignal} signal
 */
async function linesOf(service, revision, signal) {
  const { text } = await call("history", { query: { service, revision }, signal });
  return decodeText(text).replace(/\n$/, "").split("\n");
}

/** @param {Line[]} lines */
function listing(lines) {
  let number = 0;
  return h(
    "div",
    { class: "file", tabindex: 0, role: "group", "aria-label": "Text" },
    lines.map(({ sign, text }) => {
      const change = { " ": "", "+": "added", "-": "removed" }[sign];
      const kind = /^\s*\[/.test(text) ? "section" : /^\s*[#;]/.test(text) ? "comment" : "";
      return h(
        "p",
        { class: `${change} ${kind}` },
        h("span", null, sign !== "-" && ++number),
        h("span", null, sign),
        h("span", null, text),
      );
    }),
  );
}

/**
 * @param {string} name
 * @param {Doc.Revisions["revisions"]} revisions the latest first
 */
function revisionsOf(name, revisions) {
  const position = Math.max(
    revisions.findIndex(({ revision }) => String(revision) === route()[3]),
    0,
  );
  const { revision } = revisions[position];
  const earlier = revisions.at(position + 1)?.revision;
  const against = showChanges ? earlier : undefined;
  const text = query(`file ${name} ${revision} ${against}`, async (signal) => {
    const lines = await linesOf(name, revision, signal);
    return diff(against ? await linesOf(name, against, signal) : lines, lines);
  });
  const tools =
    earlier &&
    segments(
      [
        [true, `Changes since ${earlier}`],
        [false, "Text only"],
      ],
      showChanges,
      (show) => (showChanges = show),
    );
  return h(
    "div",
    { class: "columns" },
    card(`Revision ${revision}`, tools || null, loaded(text, listing)),
    card(
      "History",
      null,
      h(
        "ul",
        { class: "episodes" },
        revisions.map((each, i) =>
          h(
            "li",
            { key: each.revision },
            h(
              "a",
              { href: href("service", name, "file", String(each.revision)), "aria-current": i === position },
              h(
                "span",
                null,
                `Revision ${each.revision}`,
                i === 0 && flag("current"),
                each.applied_by && h("small", null, each.applied_by),
              ),
              each.applied_at && h("time", null, moment(each.applied_at)),
            ),
          ),
        ),
      ),
    ),
  );
}

/** @param {Doc.Service} service */
export function fileTab({ name, revision }) {
  if (!may("history")) return card("File", null, denied("read service files"));
  /** @type {import("../lib/query.js").Answer<Doc.Revisions>} */
  const history = query(`history ${name}`, (signal) => call("history", { query: { service: name }, signal }), { version: revision });
  return loaded(history, ({ revisions }) =>
    revisions.length > 0 ? revisionsOf(name, revisions.toReversed()) : quiet("No file is stored."),
  );
}
