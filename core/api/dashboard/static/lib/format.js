// Numbers, times and lists as people read them.

/**
 * @param {number} n
 * @param {string} noun
 */
export function count(n, noun) {
  return `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
}

/**
 * Names a few things, and counts many.
 * @param {string[]} names
 * @param {string} noun
 */
export function named(names, noun) {
  return names.length > 3 ? count(names.length, noun) : new Intl.ListFormat("en-GB").format(names);
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = ms / 1000;
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (seconds < 60) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 48 * 3600 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
}

/** @param {string} text a duration as Go writes it, such as 1m2.5s */
export function parseDuration(text) {
  /** @type {Record<string, number>} */
  const units = { h: 3600_000, m: 60_000, s: 1000, ms: 1, µs: 1e-3, ns: 1e-6 };
  return [...text.matchAll(/([\d.]+)([a-zµ]+)/g)].reduce((sum, [, n, unit]) => sum + Number(n) * units[unit], 0);
}

/** @param {number} n */
export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
  return `${Number((n / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const calendar = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

/**
 * A local time, with its date unless that is today's.
 * @param {string | number} time
 */
export function moment(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return today ? clock.format(date) : `${calendar.format(date)}, ${clock.format(date)}`;
}

/** @param {string | undefined} base64 */
export function decodeText(base64) {
  return new TextDecoder().decode(Uint8Array.from(atob(base64 ?? ""), (c) => c.charCodeAt(0)));
}
