// The reserve form, as a page and as the calendar's booking dialog.

import { get, list, send } from "../api.js";
import { openDialog } from "../dialog.js";
import { h, redraw } from "../dom.js";
import { errorText, title } from "../format.js";
import { callout, empty, heading, loading } from "../parts.js";
import { refreshAfterChange } from "../refresh.js";
import { link } from "../route.js";
import { toast } from "../toast.js";
import { reserveForm } from "./form.js";

/** @returns {Promise<import("./fields.js").Choices>} */
async function loadChoices() {
  /** @type {[Availability, Limits, Disk[]]} */
  const [{ types, duration_hours }, limits, disks] = await Promise.all([
    get(["availability"]),
    get(["limits"]),
    list(["disks"]),
  ]);
  return {
    defaults: await (await send("/local/defaults")).json(),
    offers: types,
    offeredHours: duration_hours,
    limits,
    disks: disks.filter((disk) => disk.status !== "deleted"),
  };
}

/** @returns {View} */
export function reserveView() {
  const body = h("div", {}, loading());
  const done = (/** @type {Reservation} */ made) => {
    location.hash = link("reservations", { r: made.reservation_id });
  };
  async function load() {
    // A refresh would throw away what the user has typed.
    if (body.querySelector("form")) return;
    const choices = await loadChoices();
    const nothing = empty(
      "Nothing to reserve yet",
      "Types appear here within a minute of their first host joining the cluster.",
    );
    redraw(body, choices.offers.length > 0 ? reserveForm(choices, null, done) : nothing);
  }
  const top = heading("Reserve", "Choose hardware and a time. Nothing is held until you confirm.");
  return { element: h("section", {}, top, body), load, seconds: () => 60 };
}

/** @param {import("./fields.js").Gap} gap */
export async function openBooking(gap) {
  const body = h("div", {}, loading());
  const dialog = openDialog(`Book ${gap.host}`, body, "wide");
  const done = (/** @type {Reservation} */ made) => {
    dialog.close();
    toast(`${title(made)} is ${made.start_at ? "booked" : "requested"}.`);
    refreshAfterChange();
  };
  try {
    redraw(body, reserveForm(await loadChoices(), gap, done));
  } catch (error) {
    redraw(body, callout("bad", errorText(error)));
  }
}
