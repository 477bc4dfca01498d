// The episodes of the cluster or of one service, and the one that is chosen, step by step.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration, moment, parseDuration } from "../lib/format.js";
import { query } from "../lib/query.js";
import { href, route } from "../lib/router.js";
import { episodes } from "../model/episodes.js";
import { shape } from "../model/readiness.js";
import { eventTone } from "../model/states.js";
import { chart } from "./chart.js";
import { icon } from "./icons.js";
import { card, loaded, prose, quiet } from "./widgets.js";

/** @import { Episode, Step } from "../model/episodes.js" */

const maxEvents = 5000;
const maxEpisodes = 100;
const maxSteps = 200;

/**
 * @param {Doc.Status} status
 * @param {string} service is empty for the whole cluster
 * @param {number} last
 * @returns {import("../lib/query.js").Answer<Doc.Ownership>}
 */
function ownership(status, service, last) {
  return query(`timeline ${service} ${last}`, (signal) => call("timeline", { query: { service, last }, signal }), {
    version: shape(status),
    every: 15_000,
    longestRest: 10_000,
    rest: 1000,
  });
}

/**
 * @param {Episode[]} list
 * @param {string[]} page the address of the page that draws them
 * @param {Episode} [chosen]
 */
function index(list, page, chosen) {
  return h(
    "ul",
    { class: "episodes" },
    list.map((episode) =>
      h(
        "li",
        { key: episode.id },
        h(
          "a",
          { href: href(...page, episode.id), "aria-current": episode === chosen },
          icon(episode.tone),
          h("span", null, episode.title),
          h("time", null, moment(episode.start)),
        ),
      ),
    ),
  );
}

/**
 * @param {Step} step
 * @param {number} start
 * @param {number} number
 */
function stepRow(step, start, number) {
  const { at, node, service, resource, message, took, by } = step;
  const subject = [service, resource].filter(Boolean).join(" ");
  const more = [took && `took ${duration(parseDuration(took))}`, by && `by ${by}`].filter(Boolean).join(" · ");
  return h(
    "li",
    null,
    h("b", null, number),
    h("time", { title: moment(at) }, `+${((at - start) / 1000).toFixed(2)} s`),
    icon(eventTone(step)),
    h("span", { class: "node" }, node),
    h("p", null, subject && [h("strong", null, subject), " "], prose(message), more && h("small", null, more)),
  );
}

/** @param {Episode} episode */
function story(episode) {
  const { title, start, end, steps, services } = episode;
  return h(
    "section",
    { class: "card story" },
    h("header", null, h("h2", null, title), h("span", { class: "quiet" }, moment(start), end > start && ` · ${duration(end - start)}`)),
    services.size > 0 && chart(episode),
    h(
      "ol",
      { class: "steps" },
      steps.slice(0, maxSteps).map((step, i) => stepRow(step, start, i + 1)),
    ),
    steps.length > maxSteps && quiet(prose(`And ${count(steps.length - maxSteps, "more step")}, which \`holdfast events\` lists.`)),
  );
}

/**
 * @param {Doc.Status} status
 * @param {string} service is empty for the whole cluster
 * @param {string[]} page its own address, which that of an episode follows
 */
export function history(status, service, page) {
  return loaded(ownership(status, service, maxEvents), (document) => {
    const list = episodes(document).filter(({ steps, services }) => !service || services.size > 0 || steps.some((step) => step.service));
    const id = route()[page.length];
    const chosen =
      list.find(({ steps }) => steps.some(({ time, node }) => `${time} ${node}` === id)) ??
      list.find(({ services }) => services.size > 0) ??
      list[0];
    if (!chosen) return card("History", null, quiet("No events are kept."));
    return h("div", { class: "columns" }, story(chosen), card("History", null, index(list.slice(0, maxEpisodes), page, chosen)));
  });
}

/** @param {Doc.Status} status */
export function recentCard(status) {
  return card(
    "Recently",
    h("a", { href: href("timeline") }, "Timeline"),
    loaded(ownership(status, "", 500), (document) =>
      document.events.length === 0 ? quiet("No events are kept.") : index(episodes(document).slice(0, 5), ["timeline"]),
    ),
  );
}
