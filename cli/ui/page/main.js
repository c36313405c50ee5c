// Signs in, and shows the view that the link names.

import { get, takeToken } from "./api.js";
import { calendarView } from "./calendar/view.js";
import { h } from "./dom.js";
import { fleetView } from "./fleet/view.js";
import { errorText } from "./format.js";
import { jobView } from "./jobs/job.js";
import { jobsView } from "./jobs/list.js";
import { disksView } from "./mine/disks.js";
import { followDrawerLink } from "./mine/drawer.js";
import { reservationsView } from "./mine/list.js";
import { button, callout, empty, loading } from "./parts.js";
import { LiveView, watchForChanges } from "./refresh.js";
import { reserveView } from "./reserve/view.js";
import { currentPath, link } from "./route.js";
import { applyTheme, markSection, topBar } from "./shell.js";
import { toasts } from "./toast.js";
import { usageView } from "./usage/view.js";

/** @param {string} path @param {Whoami} me @returns {View} */
function viewAt(path, me) {
  const [section, id] = path.split("/");
  switch (section) {
    case "calendar":
      return calendarView();
    case "reserve":
      return reserveView();
    case "reservations":
      return reservationsView();
    case "jobs":
      return id ? jobView(id) : jobsView();
    case "disks":
      return disksView();
    case "fleet":
      return fleetView(me);
    case "usage":
      return usageView();
    default: {
      const home = h("a", { class: "button", href: link("calendar") }, "Go to the calendar");
      return {
        element: empty("There is no such page", "Check the link.", home),
        load: async () => {},
        seconds: () => 3600,
      };
    }
  }
}

/** @param {Whoami} me */
function start(me) {
  const main = h(
    "main",
    {},
    me.warnings.map((warning) => callout("warn", warning.message)),
  );
  document.body.replaceChildren(topBar(me), main, toasts);
  /** @type {{path: string, live: LiveView} | undefined} */
  let shown;
  const followLink = () => {
    const path = currentPath();
    if (shown?.path === path) {
      shown.live.view.draw?.();
    } else {
      shown?.live.remove();
      shown = { path, live: new LiveView(viewAt(path, me)) };
      main.append(shown.live.element);
      main.scrollTo(0, 0);
      markSection(path.split("/")[0] ?? "");
    }
    followDrawerLink(me);
  };
  addEventListener("hashchange", followLink);
  followLink();
  addEventListener("resize", () => shown?.live.view.resize?.());
  watchForChanges();
}

applyTheme();
takeToken();
// A new run's link, pasted into a tab that is open on the same port.
addEventListener("hashchange", () => takeToken() && location.reload());
document.body.replaceChildren(h("main", {}, loading()));
try {
  start(await get(["whoami"]));
} catch (error) {
  const retry = button("Try again", () => location.reload());
  document.body.replaceChildren(h("main", {}, empty("The dashboard cannot open", errorText(error), retry)));
}
