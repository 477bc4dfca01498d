// A service's resources and replicas, and why it is where it is.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { query } from "../lib/query.js";
import { live } from "../model/live.js";
import { instanceState, lag, statusState } from "../model/states.js";
import { operationsCard } from "../parts/operations.js";
import { badge, card, flag, link, loaded, prose, quiet, remedy, table } from "../parts/widgets.js";

/**
 * @param {Doc.Resource} resource
 * @param {Doc.Instance} instance
 */
function resourceRow({ id, type, status, detail, optional }, { holds, runs }) {
  const run = runs?.find(({ resource, began }) => resource === id && began);
  const ran = run?.began && (run.running ? `running since ${moment(run.began)}` : `last run ${moment(run.began)}: ${run.error ?? "ok"}`);
  return [
    h("strong", null, id),
    [type, optional && flag("optional")],
    badge(holds && status === "down" ? { tone: "bad", word: status } : statusState(status)),
    h("span", { class: "detail" }, [detail, ran].filter(Boolean).join("; ")),
  ];
}

/** @param {Doc.Instance[]} instances */
function ownersFirst(instances) {
  return instances.toSorted((a, b) => Number(b.holds ?? false) - Number(a.holds ?? false));
}

/**
 * The owners show their resources from the start.
 * @param {Doc.Instance[]} instances
 * @param {Doc.Status} status
 */
function resources(instances, status) {
  if (instances.length === 0) return quiet("No node reports on it.");
  const owned = instances.some(({ holds }) => holds);
  return ownersFirst(instances).map((instance, i) =>
    h(
      "details",
      { key: instance.node, open: owned ? instance.holds : i === 0 },
      h(
        "summary",
        null,
        h("strong", null, instance.node),
        badge(
          instanceState(
            instance,
            status.nodes.find(({ name }) => name === instance.node),
          ),
        ),
        instance.holds && h("small", null, `owner · fencing token ${instance.fencing_token}`),
      ),
      instance.resources
        ? table(
            ["Resource", "Type", "Status", "Detail"],
            instance.resources.map((resource) => resourceRow(resource, instance)),
          )
        : quiet("It reports no resources."),
      instance.last_failure && quiet(`Last failure: ${instance.last_failure}`),
    ),
  );
}

/** @param {Doc.Replica} replica */
function lagOf(replica) {
  const measured = replica.healthy && replica.replication !== "scored"; // an OCF agent gives a score, and no lag
  return replica.role === "replica" && (lag(replica).join(" · ") || (measured ? "none" : "not known"));
}

/** @param {Doc.Service} service */
function replicasCard({ instances }) {
  const rows = ownersFirst(instances).flatMap(({ node, replicas = [] }) =>
    replicas.map((replica) => [
      link("node", node),
      replica.resource,
      badge({
        tone: replica.role === "stopped" ? "idle" : replica.healthy || replica.role === "primary" ? "good" : "warn",
        word: replica.role,
      }),
      replica.following && link("node", replica.following),
      h("span", { class: "figure" }, lagOf(replica)),
      [
        h("span", { class: "detail" }, [replica.state, replica.detail].filter(Boolean).join(": ")),
        replica.confirms && flag("confirms writes"),
        replica.restart_pending && flag("restart pending"),
      ],
    ]),
  );
  return rows.length > 0 && card("Replicas", null, table(["Node", "Resource", "Role", "Follows", "Lag", "State"], rows));
}

/** @param {Doc.Service} service */
function copiesCard({ instances }) {
  const rows = instances.flatMap(({ node, copies = [], replicas = [] }) =>
    copies
      .filter((copy) => !replicas.some(({ resource }) => resource === copy.resource))
      .map(({ resource, state, version, detail }) => [
        link("node", node),
        resource,
        badge({ tone: state === "whole" ? "good" : state === "blank" ? "idle" : "warn", word: state }),
        version?.time && moment(version.time),
        h("span", { class: "detail" }, detail),
      ]),
  );
  return rows.length > 0 && card("Copies of the data", null, table(["Node", "Resource", "State", "As of", "Detail"], rows));
}

/** @param {Doc.Explanation} explanation */
function placement({ why, nodes }) {
  return [
    h("p", { class: "lead" }, prose(why)),
    h(
      "ol",
      { class: "ranking" },
      nodes?.map(({ node, rank, reason, remedy: fix, holds }) =>
        h(
          "li",
          { key: node },
          h("b", null, rank || "–"),
          h(
            "div",
            null,
            link("node", node),
            holds && flag("owner"),
            rank === 0 && flag("ruled out"),
            h("span", { class: "reason" }, prose(reason)),
            remedy(fix),
          ),
        ),
      ),
    ),
  ];
}

/**
 * @param {Doc.Service} service
 * @param {Doc.Status} status
 */
export function stateTab(service, status) {
  const { name } = service;
  const subject = { "selector.terms": name };
  const when = { version: live.version, every: 3000, rest: 300 };
  /** @type {import("../lib/query.js").Answer<Doc.Status>} */
  const detailed = query(`status ${name}`, (signal) => call("status", { query: subject, signal }), when);
  const explanation = query(`explain ${name}`, (signal) => call("explain", { query: { service: name }, signal }), when);
  return h(
    "div",
    { class: "columns" },
    h(
      "div",
      { class: "stack" },
      replicasCard(service),
      card(
        "Resources",
        null,
        loaded(detailed, ({ services }) => resources(services[0]?.instances ?? [], status)),
      ),
      copiesCard(service),
    ),
    h("div", { class: "stack" }, card("Why it is where it is", null, loaded(explanation, placement)), operationsCard(subject)),
  );
}
