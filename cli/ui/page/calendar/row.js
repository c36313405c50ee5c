// One host's row of the calendar.

import { openDialog } from "../dialog.js";
import { h } from "../dom.js";
import { HOUR, hardware, localised, shortHost, title, when } from "../format.js";
import { facts } from "../parts.js";
import { openBooking } from "../reserve/view.js";
import { link, parameter, setParameters } from "../route.js";
import { followDrag } from "./drag.js";
import { arrange, closures, freeGpus, overlaps, position } from "./layout.js";

/** @param {Host} host @param {Span} shown @param {(booking: Booking) => boolean} matches */
export function hostRow(host, shown, matches) {
  const { bars, lanes } = arrange(host, shown);
  const book = (/** @type {Span | null} */ span) =>
    span &&
    openBooking({ type: host.gpu_type, gpus: freeGpus(host, span) || host.gpus, host: host.name, span });
  const nextHour = new Date(Math.max(Date.now() + HOUR / 2, shown.from)).setMinutes(60, 0, 0);
  const label = h(
    "div",
    { class: "host" },
    h(
      "div",
      {},
      h("a", { href: link("fleet", { search: host.name }), title: host.name }, shortHost(host.name)),
      h("small", {}, host.omitted_bookings ? `${host.omitted_bookings} more not shown` : host.instance_type),
    ),
    h(
      "button",
      {
        type: "button",
        class: "button icon",
        "aria-label": `Book ${host.name}`,
        onclick: () => book({ from: nextHour, until: nextHour + 4 * HOUR }),
      },
      "+",
    ),
  );
  const track = h(
    "div",
    {
      class: "track",
      onpointerdown: (/** @type {PointerEvent} */ press) => followDrag(press, host, shown).then(book),
    },
    closures(host, Date.now()).map(
      (closure) => overlaps(closure.span, shown) && closureBar(host, closure, shown),
    ),
    bars.map((bar) => bookingBar(host, bar, shown, matches(bar.booking))),
  );
  return h("div", { class: "row", "data-host": host.name, style: { "--lanes": lanes } }, label, track);
}

/** @param {Host} host @param {{booking: Booking, span: Span, lane: number | null}} bar @param {Span} shown @param {boolean} matches */
function bookingBar(host, { booking, span, lane }, shown, matches) {
  const id = booking.reservation_id;
  const kind = booking.status !== "queued" ? "running" : booking.is_fixed ? "booked" : "promised";
  const summary = `${title(booking)}, ${booking.user_id}: ${hardware(booking)}, ${kind}, ${when(span.from)} to ${when(span.until)}`;
  const classes = [
    "bar",
    kind,
    booking.is_yours && "yours",
    lane !== null && "part",
    !matches && "dimmed",
    parameter("r") === id && "chosen",
  ];
  return h(
    "button",
    {
      type: "button",
      class: classes.filter(Boolean).join(" "),
      title: summary,
      "aria-label": summary,
      "data-key": `${host.name} ${id}`,
      style: { ...position(span, shown), "--lane": lane ?? 0 },
      onclick: () => setParameters({ r: id }),
    },
    h("b", {}, title(booking)),
    h(
      "span",
      {},
      h("bdi", {}, booking.user_id),
      lane !== null &&
        ` · ${booking.gpu_count} of ${booking.gpu_type === host.gpu_type ? host.gpus : booking.gpu_type}`,
    ),
  );
}

/** @param {Host} host @param {{span: Span, reason: Note}} closure @param {Span} shown */
function closureBar(host, { span, reason }, shown) {
  const message = localised(reason.message);
  const until = span.until === Infinity ? "further notice" : when(span.until);
  const onclick = () =>
    openDialog(
      `${host.name} is closed`,
      facts([
        ["From", when(span.from)],
        ["Until", until],
        ["Why", message],
      ]),
    );
  return h(
    "button",
    {
      type: "button",
      class: "bar closed",
      title: message,
      "aria-label": message,
      style: position(span, shown),
      onclick,
    },
    h("b", {}, "Closed"),
    h("span", {}, `until ${until}`),
  );
}
