// Says when a request would start as it is typed, by dry runs, and then makes it.

import { Problem, openReservations, post, send } from "../api.js";
import { h, redraw } from "../dom.js";
import { HOUR, duration, errorText, hardware, localised, money, timeUntil, when } from "../format.js";
import { button, callout, facts } from "../parts.js";
import { Fields } from "./fields.js";

/** A dry run reads a pool, so it waits for a pause in the typing. */
const PAUSE_MILLISECONDS = 350;

/** @param {import("./fields.js").Choices} choices @param {import("./fields.js").Gap | null} gap @param {(made: Reservation) => void} done */
export function reserveForm(choices, gap, done) {
  const fields = new Fields(choices, gap);
  const verdict = h(
    "div",
    { class: "verdict stack", "aria-live": "polite" },
    h("p", { class: "muted" }, "Checking…"),
  );
  const confirm = h("button", { class: "button primary" }, gap ? "Book" : "Reserve");
  const form = h(
    "form",
    { class: "reserve", oninput: previewSoon, onsubmit: submit },
    h("div", { class: "card padded" }, fields.element),
    h("div", { class: "card padded stack" }, verdict, confirm),
  );
  /** @type {{ssh_public_keys: string[]} | undefined} */
  let keys;
  /** Kept after a lost reply, so that a second press makes no second reservation. */
  let id = crypto.randomUUID();
  let edits = 0;

  async function request() {
    keys ??= await (await send("/local/keys", {})).json();
    return { ...fields.request(), ...keys };
  }

  function previewSoon() {
    const edit = ++edits;
    verdict.ariaBusy = "true";
    setTimeout(async () => {
      if (edit !== edits) return;
      const content = await preview().catch((error) => refusal(error));
      if (edit !== edits) return;
      redraw(verdict, content);
      verdict.ariaBusy = null;
    }, PAUSE_MILLISECONDS);
  }

  async function preview() {
    if (!form.checkValidity())
      return h("p", { class: "muted" }, "Fill in the size and the time to see when it would start.");
    const wanted = await request();
    await checkNameIsFree(wanted.name, id);
    /** @type {Reservation} */
    const planned = await post(["reservations"], wanted, { dry_run: true });
    const offer = (/** @type {import("./fields.js").Change} */ change) =>
      button(change.message, () => {
        fields.take(change);
        previewSoon();
      });
    return outlook(
      planned,
      [...(planned.waiting?.alternatives ?? []), ...otherTypes(planned, choices)].map(offer),
    );
  }

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      const wanted = await request();
      await checkNameIsFree(wanted.name, id);
      done(await post(["reservations"], { ...wanted, reservation_id: id }));
    } catch (error) {
      // A refusal leaves a failed record under the id.
      if (error instanceof Problem && !["stopped", "unavailable"].includes(error.code))
        id = crypto.randomUUID();
      edits++;
      verdict.ariaBusy = null;
      redraw(verdict, refusal(error));
      confirm.disabled = false;
    }
  }

  previewSoon();
  return form;
}

/** The API names its fields, and the user sees their labels. @param {unknown} error */
function refusal(error) {
  const text = errorText(error)
    .replaceAll("gpu_count", "GPUs per host")
    .replaceAll("duration_hours", "Hours")
    .replaceAll("start_at", "Start time")
    .replaceAll("disk_name", "Disk");
  return callout("bad", text);
}

/** `berth ssh NAME` must mean one reservation. @param {string | undefined} name @param {string} id */
async function checkNameIsFree(name, id) {
  const open = name ? await openReservations(false) : [];
  if (open.some((other) => other.name === name && other.reservation_id !== id)) {
    throw new Error(`One of your reservations is named "${name}" already. Choose another name.`);
  }
}

/**
 * Types on which the same size would have started at once when the form opened. Choosing one checks again.
 * @param {Reservation} planned
 * @param {import("./fields.js").Choices} choices
 */
function otherTypes(planned, { offers, offeredHours }) {
  if (planned.duration_hours > offeredHours) return [];
  const fits = (/** @type {Offer} */ { gpu_type, sizes }) =>
    gpu_type !== planned.gpu_type &&
    sizes.some(
      (size) => size.gpu_count === planned.gpu_count && size.nodes === planned.nodes && !size.waiting,
    );
  return offers.filter(fits).map(({ gpu_type }) => ({
    gpu_type,
    duration_hours: null,
    gpu_count: null,
    nodes: null,
    message: `${gpu_type} is free`,
  }));
}

/** @param {Reservation} planned @param {HTMLElement[]} sooner */
function outlook(planned, sooner) {
  const { waiting, start_at, duration_hours, price_per_hour } = planned;
  const start = start_at ?? waiting?.estimated_start;
  const waits = waiting && !start_at;
  const headline = start_at
    ? `Free ${when(start_at)}`
    : !waiting
      ? "Starts now"
      : start
        ? `Starts by ${when(start)}`
        : "No start time yet";
  const begins = start ? Date.parse(start) : waiting ? null : Date.now();
  return [
    h("h2", { class: waits ? "warn" : "good" }, headline),
    waits && h("p", { class: "muted" }, localised(waiting.reason.message)),
    facts([
      ["Hardware", hardware(planned)],
      ["Wait", waits && start && `At most ${timeUntil(start)}`],
      [
        "Likely",
        waits && waiting.likely_start && waiting.likely_start !== start && when(waiting.likely_start),
      ],
      ["Lease", duration(duration_hours * HOUR)],
      ["Ends", begins !== null && when(begins + duration_hours * HOUR)],
      ["Cost", price_per_hour !== null && money(price_per_hour * duration_hours)],
    ]),
    waits && sooner.length > 0 && [h("h3", {}, "Start sooner"), h("div", { class: "actions" }, sooner)],
    planned.details?.warnings.map((warning) => callout("warn", warning.message)),
  ];
}
