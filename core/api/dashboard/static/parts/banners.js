// Says when what is shown cannot be trusted, and what holds the whole cluster back.

import { h } from "../lib/dom.js";
import { duration, moment } from "../lib/format.js";
import { connected, live } from "../model/live.js";
import { icon } from "./icons.js";
import { anyCode, badge, prose } from "./widgets.js";

export function connection() {
  const agent = live.status?.agent;
  /** @type {State} */
  let state = agent ? { tone: "good", word: `Live from ${agent.node}` } : { tone: "busy", word: "Connecting" };
  if (agent?.trouble) state = { tone: "bad", word: `${agent.node} is cut off` };
  if (!connected()) state = { tone: "bad", word: "Reconnecting" };
  return h("span", { class: "connection", role: "status" }, badge(state));
}

/**
 * @param {Tone} tone
 * @param {string} headline
 * @param {...import("../lib/dom.js").Child} text
 */
function banner(tone, headline, ...text) {
  return h(
    "div",
    { class: `banner ${tone}`, key: headline },
    icon(tone),
    h("p", null, h("strong", { role: "alert" }, headline), " ", text),
  );
}

/**
 * Links to the other nodes, on the same port. Behind a proxy or a floating address, nobody knows that those can be reached.
 * @param {Doc.Status} status
 */
function elsewhere({ nodes, agent }) {
  const host = (/** @type {Doc.Node} */ node) => node.address?.replace(/:\d+$/, "");
  const direct = nodes.some((node) => node.name === agent.node && host(node) === location.hostname);
  const others = nodes.filter((node) => node.name !== agent.node && ["up", "unknown"].includes(node.state) && node.address).slice(0, 4);
  return (
    direct &&
    others.length > 0 && [
      " Try another node:",
      others.map((node) => [" ", h("a", { href: `https://${host(node)}:${location.port || 443}/${location.hash}` }, node.name)]),
    ]
  );
}

export function banners() {
  const { status, heardAt, problem } = live;
  const list = [];
  if (!connected()) {
    const age = duration(Math.max(Math.round((Date.now() - heardAt) / 1000), 1) * 1000);
    list.push(
      banner(
        "bad",
        `No connection to ${status?.agent.node ?? "the node"}.`,
        status && `This is the cluster as it was at ${moment(heardAt)}, ${age} ago. `,
        "The page reconnects by itself.",
        status && elsewhere(status),
        problem && h("span", { class: "cause" }, prose(problem)),
      ),
    );
  } else if (status?.agent.trouble) {
    const { node, trouble, halted, view_age_seconds: age } = status.agent;
    list.push(
      banner(
        "bad",
        halted ? `${node} is in safe mode.` : `${node} is cut off from the cluster.`,
        age === null ? "It has not seen the cluster yet." : `This view is ${duration(Math.max(Math.round(age), 1) * 1000)} old.`,
        elsewhere(status),
        h("span", { class: "cause" }, prose(trouble, anyCode)),
      ),
    );
  }
  if (status?.agent.partner_trouble) list.push(banner("bad", "The pair is degraded:", prose(status.agent.partner_trouble)));
  if (status?.frozen) {
    list.push(banner("warn", "The cluster is frozen.", prose("Nothing is started, moved or recovered until `holdfast cluster thaw`.")));
  }
  return h("div", { class: "banners" }, list);
}
