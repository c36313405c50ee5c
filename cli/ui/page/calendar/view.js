// The calendar: hosts against time.

import { list, openReservations } from "../api.js";
import { h, redraw } from "../dom.js";
import { HOUR, MINUTE, byTypeAndName, counted, hardware, localised, title } from "../format.js";
import { button, empty, filter, heading, legend, loading, segments } from "../parts.js";
import { link, parameter, setParameters } from "../route.js";
import { freeGpus, isOfModel, position, ticks } from "./layout.js";
import { hostRow } from "./row.js";

/** @type {[string, string][]} */
const ZOOMS = [
  ["6", "6h"],
  ["24", "Day"],
  ["72", "3 days"],
  ["168", "Week"],
  ["672", "4 weeks"],
];
const HOST_COLUMN_PIXELS = 240;
const PIXELS_PER_TICK = 80;
const MOST_UNPLACED = 5;

/** @returns {View} */
export function calendarView() {
  const [top, toolbar, unplaced] = [h("div"), h("div", { class: "toolbar" }), h("div")];
  const grid = h("div", { class: "calendar card" }, loading());
  const key = h(
    "div",
    { class: "calendar-key" },
    legend([
      ["running", "Running"],
      ["promised", "Promised"],
      ["booked", "Booked"],
      ["running yours", "Yours"],
      ["closed", "Closed"],
    ]),
    h(
      "small",
      {},
      `Drag across a gap to book it. Times are in ${Intl.DateTimeFormat().resolvedOptions().timeZone}.`,
    ),
  );
  /** @type {{hosts: Host[], reservations: Reservation[]} | undefined} */
  let data;

  function draw() {
    const reserve = h("a", { class: "button primary", href: link("reserve") }, "Reserve");
    redraw(top, heading("Calendar", data ? summary(data.hosts, data.reservations) : "Loading…", reserve));
    if (!data) return;
    const { hosts, reservations } = data;
    redraw(
      toolbar,
      timeControls(),
      h(
        "div",
        { class: "actions" },
        filter(
          "type",
          "All types",
          hosts.map((host) => host.gpu_type),
        ),
        filter(
          "team",
          "All teams",
          reservations.map((one) => one.team),
        ),
        filter(
          "person",
          "Everyone",
          reservations.map((one) => one.user_id),
        ),
      ),
    );
    // A refresh must not take the track from under a drag.
    if (!grid.querySelector(".ghost")) redraw(grid, chart(hosts, reservations));
    redraw(unplaced, withoutSlot(hosts, reservations));
  }

  async function load() {
    /** @type {[Host[], Reservation[]]} */
    const [hosts, reservations] = await Promise.all([list(["hosts"]), openReservations(true)]);
    data = { hosts: hosts.sort(byTypeAndName), reservations };
    draw();
  }

  draw();
  return {
    element: h("section", { class: "fills" }, top, toolbar, grid, unplaced, key),
    load,
    draw,
    resize: draw,
    seconds: () => 60,
  };
}

function zoom() {
  return ZOOMS.find(([hours]) => hours === parameter("zoom"))?.[0] ?? "72";
}

/** By default it starts just before now. @returns {Span} */
function shownSpan() {
  const length = Number(zoom()) * HOUR;
  const from = Date.parse(parameter("from")) || Math.floor((Date.now() - length / 24) / MINUTE) * MINUTE;
  return { from, until: from + length };
}

function timeControls() {
  const move = (
    /** @type {number} */ direction,
    /** @type {string} */ symbol,
    /** @type {string} */ label,
  ) => {
    const onclick = () => {
      const { from, until } = shownSpan();
      const moved = from + (direction * (until - from)) / 2;
      setParameters({ from: moved > Date.now() ? new Date(moved).toISOString() : null });
    };
    // The API has no hosts for a reservation that has ended, so there is no past to show.
    const disabled = direction < 0 && !parameter("from");
    return h(
      "button",
      { type: "button", class: "button icon", "aria-label": label, title: label, disabled, onclick },
      symbol,
    );
  };
  return h(
    "div",
    { class: "actions" },
    move(-1, "‹", "Earlier"),
    button("Now", () => setParameters({ from: null })),
    move(1, "›", "Later"),
    segments("zoom", ZOOMS, zoom()),
  );
}

/** @param {Host[]} hosts */
function freeNow(hosts) {
  const now = { from: Date.now(), until: Date.now() + 1 };
  const free = hosts.reduce((sum, host) => sum + (host.closed ? 0 : freeGpus(host, now)), 0);
  const all = hosts.reduce((sum, host) => sum + host.gpus, 0);
  return all ? `${free} of ${counted(all, "GPU")} free` : "no whole GPUs";
}

/** @param {Host[]} hosts @param {Reservation[]} reservations */
function summary(hosts, reservations) {
  const queued = reservations.filter((one) => one.status === "queued");
  const booked = queued.filter((one) => one.start_at).length;
  return `${freeNow(hosts)} · ${reservations.length - queued.length} running · ${queued.length - booked} waiting · ${booked} booked`;
}

/** @param {Reservation} reservation */
function isWanted({ team, user_id }) {
  return ["", team].includes(parameter("team")) && ["", user_id].includes(parameter("person"));
}

/** @param {Host[]} hosts @param {Reservation[]} reservations */
function chart(hosts, reservations) {
  if (hosts.length === 0)
    return empty("No hosts yet", "Hosts appear here within a minute of joining the cluster.");
  const isNarrowed = Boolean(parameter("team") || parameter("person"));
  const wanted = new Set(isNarrowed ? reservations.filter(isWanted).map((one) => one.reservation_id) : []);
  const matches = (/** @type {Booking} */ booking) => !isNarrowed || wanted.has(booking.reservation_id);
  const type = parameter("type");
  const chosen = hosts.filter(
    (host) => (!type || host.gpu_type === type) && (!isNarrowed || host.bookings.some(matches)),
  );
  if (chosen.length === 0) {
    const clear = button("Clear filters", () => setParameters({ type: null, team: null, person: null }));
    return empty("Nothing matches", "No host has anything for these filters.", clear);
  }

  const shown = shownSpan();
  const most = (innerWidth - HOST_COLUMN_PIXELS) / PIXELS_PER_TICK;
  const marks = ticks(shown, most);
  const labelled = marks.filter(({ time }) => shown.until - time > (0.8 * (shown.until - shown.from)) / most);
  const at = (/** @type {number} */ time) => ({ left: position({ from: time, until: time }, shown).left });
  const group = (/** @type {[string, Host[]]} */ [name, members]) => [
    h(
      "div",
      { class: "group" },
      h("b", {}, name),
      h("small", {}, `${counted(members.length, "host")} · ${freeNow(members)}`),
    ),
    members.map((host) => hostRow(host, shown, matches)),
  ];
  return h(
    "div",
    { class: "chart" },
    h(
      "div",
      { class: "axis" },
      h(
        "div",
        { class: "marks" },
        labelled.map(({ time, isDay, label }) =>
          h("span", { class: isDay && "day", style: at(time) }, label),
        ),
      ),
    ),
    h(
      "div",
      { class: "rules" },
      marks.map(({ time, isDay }) => h("i", { class: isDay && "day", style: at(time) })),
      shown.from < Date.now() &&
        h("div", { class: "past", style: position({ from: shown.from, until: Date.now() }, shown) }),
    ),
    [...Map.groupBy(chosen, (host) => host.gpu_type)].map(group),
  );
}

/** Requests that no row can show. @param {Host[]} hosts @param {Reservation[]} reservations */
function withoutSlot(hosts, reservations) {
  const placed = new Set(hosts.flatMap((host) => host.bookings.map((booking) => booking.reservation_id)));
  const type = parameter("type");
  const rest = reservations.filter(
    (one) =>
      one.waiting &&
      !placed.has(one.reservation_id) &&
      isWanted(one) &&
      (!type || isOfModel(one.gpu_type, type, hosts)),
  );
  const chip = (/** @type {Reservation} */ one) =>
    h(
      "button",
      {
        type: "button",
        class: "button small",
        title: localised(one.waiting?.reason.message ?? ""),
        onclick: () => setParameters({ r: one.reservation_id }),
      },
      `${title(one)} · ${hardware(one)}`,
    );
  return (
    rest.length > 0 &&
    h(
      "div",
      { class: "actions" },
      h("small", {}, `${counted(rest.length, "request")} without a slot:`),
      rest.slice(0, MOST_UNPLACED).map(chip),
    )
  );
}
