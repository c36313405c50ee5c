// One reservation's details, beside any view whose link has r=ID.

import { get } from "../api.js";
import { closeButton } from "../dialog.js";
import { h, redraw, refocus } from "../dom.js";
import { HOUR, duration, hardware, localised, money, shortId, title, when } from "../format.js";
import { callout, copyable, facts, loading } from "../parts.js";
import { LiveView, refresh } from "../refresh.js";
import { jobLink, parameter, setParameters } from "../route.js";
import { actionsFor, guestName } from "./actions.js";
import { gpuUse, statusBadge, timing } from "./words.js";

/** @type {{id: string, live: LiveView, drawer: HTMLElement, opener: Element | null} | undefined} */
let open;

addEventListener("keydown", (event) => {
  if (event.key === "Escape" && open && !document.querySelector("dialog")) setParameters({ r: null });
});

/** Opens, changes or closes the drawer, as the link says. @param {Whoami} me */
export function followDrawerLink(me) {
  const id = parameter("r");
  if (id === (open?.id ?? "")) return;
  open?.live.remove();
  open?.drawer.remove();
  if (!id && open?.opener) refocus(document.body, open.opener);
  open = undefined;
  if (!id) return;
  const live = new LiveView(detailsView(id, me));
  const drawer = h(
    "aside",
    { class: "drawer", "aria-label": "Reservation", tabindex: -1 },
    closeButton(() => setParameters({ r: null })),
    live.element,
  );
  open = { id, live, drawer, opener: document.activeElement };
  document.body.append(drawer);
  drawer.focus();
}

/** @param {string} id @param {Whoami} me @returns {View} */
function detailsView(id, me) {
  const element = h("div", { class: "stack" }, loading());
  /** @type {Reservation | undefined} */
  let shown;
  async function load() {
    /** @type {Reservation} */
    const fresh = await get(["reservations", id]);
    if (shown && shown.status !== fresh.status) refresh();
    shown = fresh;
    redraw(element, describe(fresh, me));
  }
  const isStarting = () => shown?.status === "preparing" || (shown?.status === "queued" && !shown.waiting);
  return { element, load, seconds: () => (isStarting() ? 3 : 60) };
}

/** @param {Reservation} one @param {Whoami} me */
function describe(one, me) {
  const { details, waiting, activity } = one;
  const news = details?.progress ?? details?.reason ?? waiting?.reason;
  return [
    h("header", {}, h("h2", {}, title(one)), h("p", { class: "status" }, statusBadge(one), timing(one))),
    news && callout(one.status === "failed" ? "bad" : "plain", news.message),
    activity?.reclaim_at &&
      callout("warn", `It is idle, and ends ${when(activity.reclaim_at)} unless it is used or kept.`),
    details?.warnings.map((warning) => callout("warn", warning.message)),
    (one.is_yours || !me.is_admin) && details?.connection && sshCommand(one),
    (one.is_yours || me.is_admin) && !one.ended_at && h("div", { class: "actions" }, actionsFor(one, me)),
    facts([
      ["Owner", [h("bdi", {}, one.user_id), one.team && ` · ${one.team}`]],
      ["Shared with", one.guests.map(guestName).join(", ")],
      ["Hardware", hardware(one)],
      ["Lease", duration(one.duration_hours * HOUR)],
      ["In the queue", waiting && !one.start_at && `Number ${waiting.position}`],
      ["Likely start", waiting?.likely_start && when(waiting.likely_start)],
      ["Instead", waiting?.alternatives.map((alternative) => alternative.message).join("; ")],
      ["Hosts", one.hosts.map(({ host }) => host).join(", ")],
      ["GPU use", one.status === "active" && (gpuUse(activity) ?? "No recent sample")],
      ["Kept until", one.kept_until && when(one.kept_until)],
      ["EFA", details?.efa_verdict?.message],
      ["Cost per hour", one.price_per_hour !== null && money(one.price_per_hour)],
      ["Disk", one.disk_name],
      ["Image", details?.image],
      ["Job", details && one.job_id && h("a", { href: jobLink(one.job_id) }, shortId(one.job_id))],
      ["Id", one.reservation_id],
    ]),
    details && [
      h("h3", {}, "History"),
      h(
        "ol",
        { class: "history" },
        details.history
          .toReversed()
          .map((event) => h("li", {}, h("small", {}, when(event.at)), localised(event.message))),
      ),
    ],
  ];
}

/** It gets pasted into a shell, so it holds only an id that has nothing for a shell to interpret. @param {Reservation} one */
function sshCommand({ reservation_id, is_yours }) {
  // The start of an id names only one of the user's own.
  const id = is_yours ? shortId(reservation_id) : reservation_id;
  return /^\w[\w.-]*$/.test(id) && copyable(`berth ssh ${id}`);
}
