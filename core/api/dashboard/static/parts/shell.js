// What is round every page: the bar at the top, the banners, and the dialogs.

import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { href, route } from "../lib/router.js";
import { live } from "../model/live.js";
import { signOut } from "../model/session.js";
import { banners, connection } from "./banners.js";
import { commandDialog } from "./command.js";
import { icon } from "./icons.js";
import { searchButton, searchDialog } from "./search.js";
import { themeButton } from "./theme.js";

let arrived = false;

/**
 * A new page takes the focus, as after a load, so that keyboards and screen readers go on from its top.
 * @param {HTMLElement} main
 */
function arrive(main) {
  if (arrived) main.focus({ preventScroll: true });
  arrived = true;
  scrollTo(0, 0);
}

/**
 * @param {Doc.Session} user
 * @param {import("../lib/dom.js").Child} page
 */
export function shell(user, page) {
  const [kind, name] = route();
  const cluster = live.status?.cluster;
  const tab = (/** @type {string} */ to, /** @type {string} */ label) =>
    h("a", { href: href(to), "aria-current": to === kind ? "page" : undefined }, label);
  const expiry = user.expires ? `The token expires ${moment(user.expires)}` : "The token does not expire";
  return h(
    "div",
    { class: "shell" },
    h("button", { class: "skip", on: { click: () => document.querySelector("main")?.focus() } }, "Skip to the content"),
    h(
      "header",
      { class: "bar" },
      h(
        "a",
        { class: "brand", href: href() },
        h("img", { src: "icon.svg", alt: "" }),
        "holdfast",
        cluster !== "holdfast" && cluster && h("span", null, cluster),
      ),
      h("nav", { class: "tabs", "aria-label": "Pages" }, tab("", "Overview"), tab("timeline", "Timeline")),
      h(
        "div",
        { class: "tools" },
        connection(),
        searchButton(),
        themeButton(),
        h("span", { class: "user", title: expiry }, user.name, h("small", null, user.role)),
        h("button", { class: "bare", title: "Sign out", "aria-label": "Sign out", on: { click: signOut } }, icon("leave")),
      ),
    ),
    banners(),
    h("main", { key: `${kind}/${name}`, tabindex: -1, mounted: arrive }, page),
    live.status && searchDialog(live.status),
    live.status && commandDialog(live.status),
  );
}
