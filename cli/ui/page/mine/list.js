// The user's reservations.

import { list } from "../api.js";
import { h, redraw } from "../dom.js";
import { HOUR, duration, hardware, localised, title } from "../format.js";
import { empty, heading, loading, table, twoLines } from "../parts.js";
import { link } from "../route.js";
import { gpuUse, statusBadge, timing } from "./words.js";

const MOST_ENDED = 20;
const ORDER = ["active", "preparing", "queued"];

/** @returns {View} */
export function reservationsView() {
  const body = h("div", { class: "stack" }, loading());
  const reserve = () => h("a", { class: "button primary", href: link("reserve") }, "Reserve");

  async function load() {
    /** @type {[Reservation[], Reservation[]]} */
    const both = await Promise.all([
      list(["reservations"], { shared: true, status: "queued,preparing,active", limit: 500 }),
      list(["reservations"], { status: "expired,cancelled,failed", limit: 100 }, 100),
    ]);
    // A job's tries are on that job's page.
    const [open = [], ended = []] = both.map((some) => some.filter((one) => !one.job_id));
    open.sort((one, other) => ORDER.indexOf(one.status) - ORDER.indexOf(other.status));
    const nothing = h(
      "div",
      { class: "card" },
      empty("You hold nothing now", "Reserve GPUs for a few hours, or book them for later.", reserve()),
    );
    redraw(
      body,
      open.length > 0
        ? table(
            ["Name", "Status", "Hardware", "When", "GPU use"],
            open.map((one) => [...cells(one), gpuUse(one.activity) ?? "–"]),
          )
        : nothing,
      ended.length > 0 && [
        h("h2", {}, "Recently ended"),
        table(["Name", "Status", "Hardware", "When"], ended.slice(0, MOST_ENDED).map(cells)),
      ],
    );
  }

  const top = heading("Reservations", "What you hold, await and have booked.", reserve());
  return { element: h("section", {}, top, body), load, seconds: () => 60 };
}

/** @param {Reservation} one */
function cells(one) {
  const name = h(
    "a",
    { class: "row-link", href: link("reservations", { r: one.reservation_id }) },
    title(one),
  );
  const reason = !one.start_at && one.waiting && localised(one.waiting.reason.message);
  return [
    one.is_yours ? name : twoLines(name, `Shared by ${one.user_id}`),
    statusBadge(one),
    twoLines(hardware(one), duration(one.duration_hours * HOUR)),
    twoLines(timing(one), reason),
  ];
}
