// An admin's changes to hosts.

import { post } from "../api.js";
import { overlaps, spanOf } from "../calendar/layout.js";
import { ask } from "../dialog.js";
import { h, redraw } from "../dom.js";
import { DAY, HOUR, counted, inputTime, title, when } from "../format.js";
import { callout, field } from "../parts.js";

const MOST_NAMED = 5;

/** @param {Host[]} hosts */
function named(hosts) {
  return hosts.length === 1 ? (hosts[0]?.name ?? "") : counted(hosts.length, "host");
}

/** @param {string} action @param {Host[]} hosts @param {object} fields */
function change(action, hosts, fields) {
  return post(["hosts", action], { hosts: hosts.map((host) => host.name), ...fields });
}

/** Says whose work is in the way. @param {Host[]} hosts @param {Span} span */
function consequences(hosts, span) {
  const bookings = hosts
    .flatMap((host) => host.bookings)
    .filter((booking) => overlaps(spanOf(booking), span));
  const say = (/** @type {string} */ lead, /** @type {Booking[]} */ some) => {
    const names = [...new Set(some.map((one) => `${title(one)} (${one.user_id})`))];
    const more = names.length > MOST_NAMED ? ` and ${names.length - MOST_NAMED} more` : "";
    return names.length > 0 && callout("warn", `${lead}: ${names.slice(0, MOST_NAMED).join(", ")}${more}.`);
  };
  return [
    say(
      "These go on running unless they are cancelled",
      bookings.filter((one) => one.status !== "queued"),
    ),
    say(
      "These lose their slots there",
      bookings.filter((one) => one.status === "queued"),
    ),
  ];
}

/** @param {HTMLInputElement} input */
function reasonField(input) {
  return field("Reason", input, "People who wait for these hosts see this.");
}

/** @param {Host[]} hosts @param {() => void} done */
export function drain(hosts, done) {
  const reason = h("input");
  ask({
    name: `Drain ${named(hosts)}`,
    content: [
      h("p", {}, "Nothing new starts there until you restore it."),
      reasonField(reason),
      consequences(hosts, { from: Date.now(), until: Infinity }),
    ],
    verb: "Drain",
    isDestructive: true,
    act: () =>
      change("drain", hosts, { reason: reason.value || undefined })
        .then(done)
        .then(() => `Drained ${named(hosts)}.`),
  });
}

/** @param {Host[]} hosts @param {() => void} done */
export function scheduleMaintenance(hosts, done) {
  const reason = h("input");
  const start = h("input", {
    type: "datetime-local",
    required: true,
    value: inputTime(new Date(Date.now() + DAY).setMinutes(0, 0, 0)),
  });
  const hours = h("input", { type: "number", min: 0.25, step: "any", required: true, value: 4 });
  const span = () => ({
    from: Date.parse(start.value),
    until: Date.parse(start.value) + hours.valueAsNumber * HOUR,
  });
  const affected = h("div", { class: "stack" }, consequences(hosts, span()));
  const oninput = () => redraw(affected, consequences(hosts, span()));
  const act = async () => {
    const { from, until } = span();
    await change("drain", hosts, {
      reason: reason.value || undefined,
      from: new Date(from),
      until: new Date(until),
    });
    done();
    return `Maintenance of ${named(hosts)} starts ${when(from)}.`;
  };
  ask({
    name: `Schedule maintenance of ${named(hosts)}`,
    content: [
      h("div", { class: "fields", oninput }, field("From", start), field("Hours", hours)),
      reasonField(reason),
      affected,
    ],
    verb: "Schedule",
    act,
  });
}

/** @param {Host[]} hosts @param {() => void} done */
export function restore(hosts, done) {
  ask({
    name: `Restore ${named(hosts)}?`,
    content: h("p", {}, "This ends any drain and quarantine, and removes all maintenance windows."),
    verb: "Restore",
    act: () =>
      change("restore", hosts, {})
        .then(done)
        .then(() => `Restored ${named(hosts)}.`),
  });
}
