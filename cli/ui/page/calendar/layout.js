// The calendar's arithmetic: lanes, gaps and ticks.

import { DAY, HOUR, MINUTE, clock, date } from "../format.js";

/** A booking's hosts are taken a little before its time, and are free a little after a lease. */
const MARGIN = 15 * MINUTE;

/** @param {{from: Time, until: Time | null}} times @returns {Span} */
export function spanOf({ from, until }) {
  return { from: Date.parse(from), until: until ? Date.parse(until) : Infinity };
}

/** @param {Span} one @param {Span} other */
export function overlaps(one, other) {
  return one.from < other.until && other.from < one.until;
}

/**
 * A request names a model, one of its MIG types or one of its instance types.
 * @param {string} requested @param {string} model @param {Pick<Host, "gpu_type" | "instance_type">[]} hosts
 */
export function isOfModel(requested, model, hosts) {
  if (requested.replace(/-mig-.*/, "") === model) return true;
  return hosts.some((host) => host.gpu_type === model && host.instance_type === requested);
}

/** @param {Booking} booking @param {Host} host */
export function takesWholeHost(booking, host) {
  return booking.gpu_type === host.gpu_type && booking.gpu_count >= host.gpus;
}

/**
 * Gives each booking the first lane that is free. One that takes the whole host has no lane, and covers them all.
 * @param {Host} host
 * @param {Span} shown
 */
export function arrange(host, shown) {
  /** @type {number[]} */
  const laneEnds = [];
  const bookings = host.bookings.map((booking) => ({ booking, span: spanOf(booking) }));
  const bars = bookings
    .filter(({ span }) => overlaps(span, shown))
    .sort((one, other) => one.span.from - other.span.from)
    .map(({ booking, span }) => {
      if (takesWholeHost(booking, host)) return { booking, span, lane: null };
      const free = laneEnds.findIndex((end) => end <= span.from);
      const lane = free < 0 ? laneEnds.length : free;
      laneEnds[lane] = span.until;
      return { booking, span, lane };
    });
  return { bars, lanes: Math.max(1, laneEnds.length) };
}

/** The times in which a host is not lent. @param {Host} host @param {number} now */
export function closures(host, now) {
  const all = host.windows.map((window) => ({ span: spanOf(window), reason: window.reason }));
  const until = host.opens_at ? Date.parse(host.opens_at) : Infinity;
  if (host.closed && !all.some(({ span }) => span.from <= now && span.until >= until)) {
    all.push({ span: { from: now, until }, reason: host.closed });
  }
  return all;
}

/** The GPUs that are free throughout a span. @param {Host} host @param {Span} span */
export function freeGpus(host, span) {
  const whole = host.bookings.filter((booking) => booking.gpu_type === host.gpu_type);
  const within = whole
    .map((booking) => ({ ...spanOf(booking), gpus: booking.gpu_count }))
    .filter((one) => overlaps(one, span));
  const heldAt = (/** @type {number} */ time) =>
    within.reduce((sum, one) => sum + (one.from <= time && time < one.until ? one.gpus : 0), 0);
  const most = Math.max(0, ...within.map((one) => heldAt(Math.max(one.from, span.from))));
  return Math.max(0, host.gpus - host.foreign_gpus - most);
}

/**
 * The span that a drag from `anchor` to `pointer` books: in whole steps, and inside the gap where it began.
 * @param {Host} host
 * @param {{anchor: number, pointer: number, step: number, now: number}} drag
 * @returns {Span | null}
 */
export function draggedSpan(host, { anchor, pointer, step, now }) {
  const isFull = (/** @type {Booking} */ booking) => takesWholeHost(booking, host);
  const taken = [...host.bookings.filter(isFull).map(spanOf), ...closures(host, now).map(({ span }) => span)];
  if (taken.some((span) => span.from <= anchor && anchor < span.until)) return null;
  const earliest = Math.max(now, ...taken.map((span) => span.until).filter((end) => end <= anchor)) + MARGIN;
  const latest = Math.min(...taken.map((span) => span.from).filter((start) => start > anchor)) - MARGIN;
  // Steps count from local midnight, since not every zone is a whole number of hours from UTC.
  const midnight = new Date(anchor).setHours(0, 0, 0, 0);
  const snap = (/** @type {number} */ time, round = Math.round) =>
    midnight + round((time - midnight) / step) * step;
  const from = Math.max(snap(Math.min(anchor, pointer)), snap(earliest, Math.ceil));
  const until = Math.min(snap(Math.max(anchor, pointer)), snap(latest, Math.floor));
  return from < until ? { from, until } : null;
}

/** The marks of the time axis, on local hours and days. @param {Span} shown @param {number} most */
export function ticks(shown, most) {
  const length = shown.until - shown.from;
  const hours = [1, 2, 3, 6, 12, 24, 48, 96].find((step) => length / (step * HOUR) <= most) ?? 168;
  const marks = [];
  const midnight = new Date(shown.from).setHours(0, 0, 0, 0);
  for (let offset = 0; offset * HOUR < length + DAY + HOUR; offset += hours) {
    const time = new Date(midnight).setHours(offset);
    const isDay = offset % 24 === 0;
    if (time >= shown.from && time < shown.until)
      marks.push({ time, isDay, label: isDay ? date(time) : clock(time) });
  }
  return marks;
}

/** The styles that place a span on a track. @param {Span} span @param {Span} shown */
export function position(span, shown) {
  const share = (/** @type {number} */ time) =>
    (100 * (Math.min(Math.max(time, shown.from), shown.until) - shown.from)) / (shown.until - shown.from);
  return {
    left: `${share(span.from).toFixed(2)}%`,
    width: `${(share(span.until) - share(span.from)).toFixed(2)}%`,
  };
}
