// Keeps what a page has asked for fresh for as long as the page goes on asking. A page asks each time that it is drawn.

import { describe } from "./api.js";
import { redraw } from "./redraw.js";

/**
 * @template T
 * @typedef {object} Answer
 * @property {T} [value] is the last that came
 * @property {string} [error] is set if the last try failed
 * @property {boolean} [outdated] is set while the value is that of an earlier version
 */

/**
 * @typedef {object} Entry
 * @property {Answer<any>} answer
 * @property {AbortController} control
 * @property {boolean} used
 * @property {boolean} loading
 * @property {unknown} version
 * @property {number} ended
 * @property {number} rest is the least time before the next try
 */

/** @type {Map<string, Entry>} */
const entries = new Map();

const retryPause = 2000;
/** A query rests so many times as long as it took, so that a slow one cannot keep an agent busy. */
const restFactor = 4;

/**
 * @template T
 * @param {string} key
 * @param {(signal: AbortSignal, publish: (value: T) => void) => Promise<T>} load may publish values before it ends
 * @param {{every?: number, version?: unknown, rest?: number, longestRest?: number}} [when] to load again: after `every` ms,
 * or when the version changes
 * @returns {Answer<T>}
 */
export function query(key, load, { every = Infinity, version, rest = 200, longestRest = 1000 } = {}) {
  const entry = entries.get(key) ?? {
    answer: {},
    control: new AbortController(),
    used: true,
    loading: false,
    version,
    ended: -Infinity,
    rest: 0,
  };
  entries.set(key, entry);
  entry.used = true;
  const age = performance.now() - entry.ended;
  const wanted = age >= (entry.answer.error ? retryPause : every) || entry.version !== version;
  if (wanted && age >= entry.rest && !entry.loading && !document.hidden) refresh(entry, load, version, rest, longestRest);
  return { ...entry.answer, outdated: entry.version !== version };
}

/**
 * @template T
 * @param {Entry} entry
 * @param {(signal: AbortSignal, publish: (value: T) => void) => Promise<T>} load
 * @param {unknown} version
 * @param {number} rest
 * @param {number} longestRest
 */
async function refresh(entry, load, version, rest, longestRest) {
  const began = performance.now();
  let streamed = false;
  entry.loading = true;
  try {
    const value = await load(entry.control.signal, (value) => {
      [entry.answer, streamed] = [{ value }, true];
      redraw();
    });
    entry.answer = { value };
  } catch (error) {
    entry.answer = { value: entry.answer.value, error: describe(error) };
  }
  const ended = performance.now();
  const took = streamed || entry.answer.error ? 0 : ended - began;
  Object.assign(entry, { loading: false, version, ended, rest: Math.max(rest, Math.min(took * restFactor, longestRest)) });
  redraw();
  setTimeout(redraw, entry.rest + 1); // for a change that comes while it rests
}

/** Ends the queries that the last drawing did not ask for. */
export function dropUnused() {
  for (const [key, entry] of entries) {
    if (!entry.used) {
      entry.control.abort();
      entries.delete(key);
    }
    entry.used = false;
  }
}
