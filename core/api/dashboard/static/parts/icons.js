// Line drawings on a square of 16. Each tone has its own shape, so that no state is told by colour alone.

import { h } from "../lib/dom.js";

const circle = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5z";

const paths = {
  good: circle + "M5.3 8.2l1.9 1.9 3.5-3.9",
  warn: "M8 2 1.6 13.4h12.8zM8 6.5v3M8 11.4v.1",
  bad: "M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65H5.4L1.75 10.6V5.4zM5.9 5.9l4.2 4.2M10.1 5.9l-4.2 4.2",
  busy: "M14.25 8A6.25 6.25 0 1 1 8 1.75",
  idle: "M8 4.75a3.25 3.25 0 1 0 0 6.5 3.25 3.25 0 0 0 0-6.5z",
  unknown: circle + "M6.3 6.4a1.75 1.75 0 1 1 2.5 1.6c-.5.3-.8.6-.8 1.1M8 11.2v.1",
  replica: "M5.75 5.75h8v8h-8zM10.25 3.5V2.25h-8v8H3.5",
  search: "M7 2.25a4.75 4.75 0 1 0 0 9.5 4.75 4.75 0 0 0 0-9.5zM10.5 10.5l3.5 3.5",
  theme: circle + "M8 1.75v12.5M8 5.5l3-2.5M8 9l5.3-4.3M8 12.5 14.2 7.5",
  leave: "M6.5 2.5h-4v11h4M10.5 5l3 3-3 3M13.5 8H6",
  arrow: "M2.5 8h11M9.5 4l4 4-4 4",
};

/** @param {keyof typeof paths} name */
export function icon(name) {
  return h("svg", { class: `icon ${name}`, viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: paths[name] }));
}
