// The commands that the pages offer, and the requests that they stand for.

/**
 * @typedef {object} Command
 * @property {"service" | "node"} on
 * @property {string} verb as the CLI spells it
 * @property {string} name of the service or the node
 * @property {string} [to]
 * @property {boolean} [force]
 */

/** @type {Record<Command["on"], Record<string, string>>} */
export const meanings = {
  service: {
    start: "Starts it, and undoes a stop.",
    stop: "Stops it, and keeps it stopped.",
    restart: "Stops it and starts it again where it runs.",
    switch: "Stops it where it runs, then starts it on another node.",
    freeze: "Leaves it as it is. Until it is thawed, nothing starts, moves or recovers it, even if its node fails.",
    thaw: "Lets the agents start, move and recover it again.",
    clear: "Forgets its failures, and tries a failed stop again.",
    abort: "Takes back the command that is under way. Steps that have been taken stay.",
  },
  node: {
    drain: "Moves all services off the node, and keeps them off until it is undrained.",
    undrain: "Lets the node take services again.",
    freeze: "The node keeps what it runs, but takes and recovers nothing until it is thawed.",
    thaw: "Lets the node take and recover services again. It undoes a drain too.",
  },
};

/**
 * @param {Doc.Service} service
 * @returns {Command[]}
 */
export function serviceCommands(service) {
  const held = service.instances.some((instance) => instance.holds);
  return [
    (service.stopped || service.status !== "up") && "start",
    held && service.instances.length > 1 && "switch",
    held && "restart",
    (held || !service.stopped) && "stop",
    service.frozen ? "thaw" : "freeze",
    "clear",
    service.request && "abort",
  ].flatMap((verb) => (verb ? [{ on: "service", verb, name: service.name }] : []));
}

/**
 * @param {Doc.Node} node
 * @returns {Command[]}
 */
export function nodeCommands(node) {
  return [node.drained ? "undrain" : "drain", node.frozen ? "thaw" : "freeze"].map((verb) => ({ on: "node", verb, name: node.name }));
}

/** @param {Command} command */
export function protocolVerb({ on, verb }) {
  return (on === "node" ? "NODE_VERB_" : "VERB_") + verb.toUpperCase();
}

/**
 * The call that gives a command, and the request that simulates it.
 * @param {Command} command
 */
export function requests(command) {
  const { on, name, to, force } = command;
  const verb = protocolVerb(command);
  if (on === "node") {
    const body = { verb, node: name, force };
    return { call: "act-on-node", body, dryRun: { act_on_node: body }, subject: { node: name } };
  }
  const body = { verb, selector: { terms: [name] }, to };
  return { call: "act", body, dryRun: verb === "VERB_ABORT" ? undefined : { act: body }, subject: { selector: body.selector } };
}

/** @param {Command} command */
export function commandLine({ on, verb, name, to, force }) {
  return ["holdfast", on === "node" && on, verb, name, to && `--to ${to}`, force && "--force"].filter(Boolean).join(" ");
}
