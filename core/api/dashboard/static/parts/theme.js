// Light or dark: as the system has it, until the user chooses the other.

import { h } from "../lib/dom.js";
import { icon } from "./icons.js";

const item = "holdfast.theme";
const { style } = document.documentElement;

style.colorScheme = localStorage.getItem(item) ?? "";

export function themeButton() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (style.colorScheme || system) === "dark" ? "light" : "dark";
  const click = () => {
    style.colorScheme = other === system ? "" : other;
    localStorage.setItem(item, style.colorScheme);
  };
  const label = `Use the ${other} theme`;
  return h("button", { class: "bare", title: label, "aria-label": label, on: { click } }, icon("theme"));
}
