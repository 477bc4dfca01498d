// Draws the page that the address names, whenever anything has changed.

import { h, patch } from "./lib/dom.js";
import { dropUnused } from "./lib/query.js";
import { onRedraw, redraw } from "./lib/redraw.js";
import { route } from "./lib/router.js";
import { present } from "./model/health.js";
import { followStatus, live } from "./model/live.js";
import { resume, session } from "./model/session.js";
import { nodePage } from "./pages/node.js";
import { overviewPage } from "./pages/overview.js";
import { servicePage } from "./pages/service.js";
import { signInPage } from "./pages/signin.js";
import { timelinePage } from "./pages/timeline.js";
import { closeCommand } from "./parts/command.js";
import { shell } from "./parts/shell.js";
import { missing, pending } from "./parts/widgets.js";

const root = /** @type {HTMLElement} */ (document.getElementById("app"));

/** @param {Doc.Status} status */
function page(status) {
  const [kind, name = "", tab = ""] = route();
  switch (kind) {
    case "":
      return overviewPage(status);
    case "timeline":
      return timelinePage(status);
    case "service":
      return servicePage(status, name, tab);
    case "node":
      return nodePage(status, name);
  }
  return missing("There is no such page.");
}

function app() {
  if (session.resuming) {
    return h("main", { class: "entrance" }, pending(session.problem ? "This node does not answer. Trying again…" : "Connecting…"));
  }
  if (!session.user) {
    closeCommand();
    return signInPage();
  }
  return shell(session.user, live.status ? page(live.status) : pending("Reading the cluster…"));
}

/** The title is all that shows of a tab in the background. */
function title() {
  if (!live.status) return "holdfast";
  const { tone, headline } = present(live.status);
  const [kind, name] = route();
  const parts = [tone !== "good" && headline, kind === "timeline" ? "Timeline" : name, live.status.cluster, "holdfast"];
  return [...new Set(parts)].filter(Boolean).join(" · ");
}

onRedraw(() => {
  followStatus(Boolean(session.user));
  patch(root, [app()]);
  dropUnused();
  document.title = title();
});

addEventListener("hashchange", redraw);
document.addEventListener("visibilitychange", redraw);
setInterval(() => document.hidden || redraw(), 1000); // ages go on, and queries fall due
resume();
redraw();
