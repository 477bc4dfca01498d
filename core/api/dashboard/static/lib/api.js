// Calls of the agent's API. The token is in a cookie that scripts cannot read, and is of use only with the key that is kept here.

const keyItem = "holdfast.key";

/** An agent sends at least an empty line every 5 s. */
const silenceLimit = 15_000;
/** doctor and simulate think for a while in a large cluster. */
const answerLimit = 60_000;
const unauthenticated = 16;

/** The agent has answered, and said no. Any other error is the network's. */
export class Refusal extends Error {}

/** @type {(why: string) => void} */
let signedOut = () => {};

/** @param {(why: string) => void} handler is told when the token is no longer accepted */
export function onSignedOut(handler) {
  signedOut = handler;
}

/** @param {string} key is empty to forget it */
export function keepKey(key) {
  if (key) localStorage.setItem(keyItem, key);
  else localStorage.removeItem(keyItem);
}

export function hasKey() {
  return localStorage.getItem(keyItem) !== null;
}

/**
 * @typedef {object} Options
 * @property {Record<string, string | number | boolean>} [query]
 * @property {object} [body] makes it a POST
 * @property {string} [method]
 * @property {AbortSignal} [signal]
 * @property {boolean} [latest] reads only the last of the documents that arrive together
 */

/** @param {{code: number, message: string}} error */
function refusal({ code, message }) {
  if (code === unauthenticated) signedOut(message);
  return new Refusal(message);
}

/**
 * @param {string} name
 * @param {Options} options
 * @param {AbortSignal} limit
 */
async function send(name, { query = {}, body, method, signal }, limit) {
  const search = new URLSearchParams(Object.entries(query).map(([field, value]) => [field, String(value)]));
  const response = await fetch(`v1/${name}?${search}`, {
    method: method ?? (body ? "POST" : "GET"),
    headers: { "X-Holdfast-Key": localStorage.getItem(keyItem) ?? "", ...(body && { "Content-Type": "application/json" }) },
    body: body && JSON.stringify(body),
    signal: signal ? AbortSignal.any([signal, limit]) : limit,
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({})); // a proxy's error is no JSON
  throw answer.error ? refusal(answer.error) : new Error(`HTTP status ${response.status}`);
}

/** @param {string} line */
function parse(line) {
  const answer = JSON.parse(line);
  if (typeof answer.error === "object") throw refusal(answer.error);
  return answer;
}

/**
 * Makes a call that has one answer.
 * @param {string} name
 * @param {Options} [options]
 */
export async function call(name, options = {}) {
  const response = await send(name, options, AbortSignal.timeout(answerLimit));
  return parse((await response.text()).trim() || "{}");
}

/**
 * Makes a call that has a document a line, and yields those that arrive together. A sign of life yields none.
 * @param {string} name
 * @param {Options} options
 * @returns {AsyncGenerator<any[]>}
 */
export async function* stream(name, options) {
  const silence = new AbortController();
  const arm = () => setTimeout(() => silence.abort(), silenceLimit);
  let timer = arm();
  try {
    const { body } = await send(name, options, silence.signal);
    const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", chunk; !(chunk = await reader.read()).done;) {
      clearTimeout(timer);
      timer = arm();
      const lines = chunk.value.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop() ?? "";
      yield lines
        .filter(Boolean)
        .slice(options.latest ? -1 : 0)
        .map(parse);
    }
  } finally {
    clearTimeout(timer);
    silence.abort();
  }
}

/** @param {unknown} error */
export function describe(error) {
  return error instanceof Refusal ? error.message : "This node does not answer.";
}
