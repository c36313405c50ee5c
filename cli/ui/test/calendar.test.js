import "./zone.js";

import assert from "node:assert/strict";
import { test } from "node:test";

import { arrange, closures, draggedSpan, freeGpus, isOfModel, ticks } from "../page/calendar/layout.js";
import { HOUR } from "../page/format.js";

const MIDNIGHT = Date.parse("2027-01-05T00:00-05:00");
const at = (/** @type {number} */ hour) => MIDNIGHT + hour * HOUR;
const span = (/** @type {number} */ from, /** @type {number} */ until) => ({
  from: at(from),
  until: at(until),
});
const iso = (/** @type {number} */ hour) => new Date(at(hour)).toISOString();

/** @param {[gpus: number, from: number, until: number][]} leases @param {Partial<Host>} [rest] */
function host(leases, rest = {}) {
  const bookings = leases.map(([gpu_count, from, until]) => ({
    gpu_type: "h100",
    gpu_count,
    from: iso(from),
    until: iso(until),
  }));
  return /** @type {Host} */ ({ gpu_type: "h100", gpus: 8, foreign_gpus: 0, windows: [], bookings, ...rest });
}

test("parts of a host share lanes, and a whole host covers them", () => {
  const { bars, lanes } = arrange(
    host([
      [2, 0, 4],
      [4, 1, 6],
      [2, 4, 6],
      [8, 6, 9],
      [1, 30, 31],
    ]),
    span(0, 24),
  );
  assert.deepEqual([lanes, bars.map((bar) => bar.lane)], [2, [0, 1, 0, null]]);
});

test("free GPUs are those of the busiest moment", () => {
  const shared = host(
    [
      [2, 0, 4],
      [4, 3, 6],
      [1, 6, 9],
    ],
    { foreign_gpus: 1 },
  );
  assert.deepEqual(
    [span(0, 3), span(0, 9), span(4, 9), span(9, 12)].map((one) => freeGpus(shared, one)),
    [5, 1, 3, 7],
  );
});

test("a drag stays in its gap and in the future, whichever way it goes", () => {
  const window = { from: iso(20), until: null, reason: { code: "", message: "" } };
  const busy = host(
    [
      [8, 4, 8],
      [2, 10, 12],
    ],
    { windows: [window] },
  );
  const drag = (/** @type {number} */ from, /** @type {number} */ to) =>
    draggedSpan(busy, { anchor: at(from), pointer: at(to), step: HOUR, now: at(0) });
  assert.deepEqual(drag(9.9, 13.2), span(10, 13));
  assert.deepEqual(drag(13, 2), span(9, 13));
  assert.deepEqual(drag(13, 23), span(13, 19));
  assert.deepEqual(drag(2, -5), span(1, 2));
  assert.deepEqual([drag(5, 12), drag(21, 22), drag(13, 13.1)], [null, null, null]);
});

test("a host that a window has closed is drawn closed once", () => {
  const reason = { code: "", message: "" };
  const windows = [{ from: iso(0), until: iso(4), reason }];
  assert.equal(closures(host([], { windows, closed: reason, opens_at: iso(4) }), at(1)).length, 1);
  assert.equal(closures(host([], { windows, closed: reason }), at(1)).length, 2);
});

test("days are marked at local midnight when the clocks change", () => {
  const from = Date.parse("2027-03-12T09:00-05:00");
  const marks = ticks({ from, until: from + 168 * HOUR }, 8);
  assert.deepEqual(
    marks.map(({ time }) => new Date(time).getHours()),
    Array(7).fill(0),
  );
});

test("the type filter matches a whole model", () => {
  const hosts = [{ gpu_type: "l4", instance_type: "g6.12xlarge" }];
  assert.ok(isOfModel("l4", "l4", hosts));
  assert.ok(isOfModel("g6.12xlarge", "l4", hosts));
  assert.ok(isOfModel("h100-mig-1g", "h100", hosts));
  assert.ok(!isOfModel("l40s", "l4", hosts));
  assert.ok(!isOfModel("g6.12xlarge", "h100", hosts));
});
