// Compares two texts line by line.

/** @typedef {{sign: " " | "+" | "-", text: string}} Line */

/** Beyond so many pairs of lines, the part that differs is shown as replaced whole. */
const maxPairs = 4_000_000;

/**
 * @param {string[]} old
 * @param {string[]} next
 * @returns {Line[]}
 */
export function diff(old, next) {
  const shorter = Math.min(old.length, next.length);
  let head = 0;
  let tail = 0;
  while (head < shorter && old[head] === next[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === next.at(-1 - tail)) tail++;
  const [a, b] = [old.slice(head, old.length - tail), next.slice(head, next.length - tail)];
  const middle = a.length * b.length > maxPairs ? [...signed("-", a), ...signed("+", b)] : align(a, b);
  return [...signed(" ", old.slice(0, head)), ...middle, ...signed(" ", old.slice(old.length - tail))];
}

/**
 * @param {Line["sign"]} sign
 * @param {string[]} texts
 */
function signed(sign, texts) {
  return texts.map((text) => ({ sign, text }));
}

/**
 * Keeps a longest common subsequence.
 * @param {string[]} a
 * @param {string[]} b
 */
function align(a, b) {
  const common = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      common[i][j] = a[i] === b[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  /** @type {Line[]} */
  const lines = [];
  let [i, j] = [0, 0];
  while (i < a.length && j < b.length) {
    if (a[i] === b[j]) {
      lines.push({ sign: " ", text: a[i++] });
      j++;
    } else if (common[i + 1][j] >= common[i][j + 1]) {
      lines.push({ sign: "-", text: a[i++] });
    } else {
      lines.push({ sign: "+", text: b[j++] });
    }
  }
  return [...lines, ...signed("-", a.slice(i)), ...signed("+", b.slice(j))];
}
