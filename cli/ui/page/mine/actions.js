// The changes that an owner or an admin can make to a reservation.

import { Problem, post } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { title, when } from "../format.js";
import { button, field, options } from "../parts.js";

/** @param {Reservation} one @param {Whoami} me */
export function actionsFor(one, me) {
  const isActive = one.status === "active";
  return [
    isActive && button("Extend", () => extend(one)),
    button("Share", () => share(one)),
    one.guests.length > 0 && button("Unshare", () => unshare(one)),
    one.details?.warnings.some(({ code }) => code === "idle") && button("Keep", () => keep(one)),
    one.lost_nodes.length > 0 && button("Replace lost hosts", () => replace(one)),
    me.is_admin && one.status === "queued" && !one.start_at && button("Promote", () => promote(one)),
    me.is_admin && isActive && !one.is_yours && button("Shorten", () => shorten(one)),
    button("Cancel", () => cancel(one), "danger"),
  ];
}

/** @param {Reservation} one @param {string} action @param {object} [body] @returns {Promise<Reservation>} */
function change(one, action, body) {
  return post(["reservations", one.reservation_id, action], body);
}

/** @param {number} value */
function hoursInput(value) {
  return h("input", { type: "number", min: 0.01, step: "any", required: true, value });
}

/** @param {Reservation} one */
function newEnd(one) {
  return one.expires_at ? `${title(one)} now ends ${when(one.expires_at)}.` : `${title(one)} is changed.`;
}

/** @param {Reservation} one */
function extend(one) {
  const hours = hoursInput(2);
  ask({
    name: `Extend ${title(one)}`,
    content: field("More hours", hours, "It is granted if it delays nobody."),
    verb: "Extend",
    act: () => change(one, "extend", { extension_hours: hours.valueAsNumber }).then(newEnd),
  });
}

/** @param {Reservation} one */
function share(one) {
  const kind = h(
    "select",
    {},
    options(
      [
        ["user", "A berth user"],
        ["github_user", "A GitHub user"],
        ["key", "A public key"],
      ],
      "user",
    ),
  );
  const who = h("input", { required: true, autocomplete: "off" });
  const act = async () => {
    const text = who.value.trim();
    if (text.includes("PRIVATE KEY"))
      throw new Error("That is a private key, and was not sent. Paste the .pub file instead.");
    const keys = kind.value === "key" ? { ssh_public_keys: [text] } : { [kind.value]: text };
    await change(one, "keys", keys).catch((error) => {
      const isOlderStack = error instanceof Problem && error.code === "unknown_field";
      throw isOlderStack
        ? new Error("This installation is too old to share by name. Give a GitHub user or a public key.")
        : error;
    });
    return `${title(one)} is shared.`;
  };
  ask({
    name: `Share ${title(one)}`,
    content: [
      field("With", kind),
      field("Name or key", who, "They log in as dev, and can read and change everything there."),
    ],
    verb: "Share",
    act,
  });
}

/** An owner's id is a role's and then a session's name. @param {string} owner */
export function guestName(owner) {
  return owner.slice(owner.indexOf(":") + 1);
}

/** @param {Reservation} one */
function unshare(one) {
  const guests = options(
    one.guests.map((guest) => [guest, guestName(guest)]),
    "",
  );
  const guest = h("select", {}, guests);
  ask({
    name: `Unshare ${title(one)}`,
    content: field(
      "With",
      guest,
      "The keys that they added are revoked. Anyone who had a shell may have added other keys.",
    ),
    verb: "Unshare",
    act: () => change(one, "unshare", { user: guest.value }).then(() => `${title(one)} is unshared.`),
  });
}

/** @param {Reservation} one */
function keep(one) {
  const hours = hoursInput(2);
  ask({
    name: `Keep ${title(one)}`,
    content: field("Hours", hours, "For that long, it is not ended for being idle."),
    verb: "Keep",
    act: () => change(one, "keep", { keep_hours: hours.valueAsNumber }).then(() => `${title(one)} is kept.`),
  });
}

/** @param {Reservation} one */
function replace(one) {
  ask({
    name: `Replace the lost hosts of ${title(one)}?`,
    content: h("p", {}, "Each lost member gets another host. The others keep running."),
    verb: "Replace",
    act: () => change(one, "replace").then(() => "The replacements are starting."),
  });
}

/** @param {Reservation} one */
function promote(one) {
  ask({
    name: `Promote ${title(one)}?`,
    content: h("p", {}, "It moves to the front of the queue. Users whose requests are delayed are notified."),
    verb: "Promote",
    act: () => change(one, "promote").then(() => `${title(one)} is promoted.`),
  });
}

/** @param {Reservation} one */
function shorten(one) {
  const [hours, reason] = [hoursInput(0.5), h("input", { required: true })];
  ask({
    name: `Shorten ${title(one)}`,
    content: [field("Hours of notice", hours), field("Reason", reason, "Its owner sees this.")],
    verb: "Shorten",
    isDestructive: true,
    act: () =>
      change(one, "shorten", { notice_hours: hours.valueAsNumber, reason: reason.value }).then(newEnd),
  });
}

/** @param {Reservation} one */
function cancel(one) {
  const reason = h("input");
  const loss =
    one.status === "queued"
      ? "It loses its place in the calendar."
      : "Its programs are stopped, and files that are not on a disk or on shared storage are lost.";
  ask({
    name: `Cancel ${title(one)}?`,
    content: [
      h("p", {}, loss),
      !one.is_yours && field("Reason", reason, `It belongs to ${one.user_id}, who sees this.`),
    ],
    verb: "Cancel reservation",
    isDestructive: true,
    act: () =>
      change(one, "cancel", { reason: reason.value || undefined }).then(() => `${title(one)} is cancelled.`),
  });
}
