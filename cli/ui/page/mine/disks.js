// The user's disks.

import { list, post } from "../api.js";
import { ask } from "../dialog.js";
import { h, redraw } from "../dom.js";
import { shortId, when } from "../format.js";
import { badge, button, empty, field, heading, loading, table, twoLines } from "../parts.js";
import { link } from "../route.js";

/** @returns {View} */
export function disksView() {
  const body = h("div", {}, loading());
  async function load() {
    /** @type {Disk[]} */
    const disks = await list(["disks"]);
    const nothing = h(
      "div",
      { class: "card" },
      empty("No disks yet", "Name a disk when you reserve, and your files are there the next time."),
    );
    redraw(
      body,
      disks.length > 0
        ? table(["Name", "Status", "Size", "Zone", "Last used", ""], disks.map(cells))
        : nothing,
    );
  }
  const top = heading(
    "Disks",
    "A disk keeps /home/dev from one reservation to the next.",
    button("New disk", create, "primary"),
  );
  return { element: h("section", {}, top, body), load, seconds: () => 60 };
}

/** @param {Disk} disk */
function cells(disk) {
  const holder = disk.held_by && h("a", { href: link("disks", { r: disk.held_by }) }, shortId(disk.held_by));
  const actions =
    disk.status === "deleted"
      ? [button("Restore", () => restore(disk), "small")]
      : [button("Clone", () => clone(disk), "small"), button("Delete", () => remove(disk), "small danger")];
  return [
    h("b", {}, disk.disk_name),
    twoLines(badge(disk.status), holder ?? (disk.erased_at && `Restorable until ${when(disk.erased_at)}`)),
    `${disk.size_gib.toLocaleString()} GiB`,
    disk.zone ?? "Any",
    disk.last_used_at ? when(disk.last_used_at) : "Never",
    h("div", { class: "actions end" }, actions),
  ];
}

function nameInput() {
  return h("input", {
    required: true,
    pattern: "[\\-_A-Za-z0-9]{1,63}",
    title: "Up to 63 letters, digits, - and _",
  });
}

function create() {
  const [name, size] = [nameInput(), h("input", { type: "number", min: 1, placeholder: "The default" })];
  ask({
    name: "New disk",
    content: [field("Name", name), field("Size in GiB", size)],
    verb: "Create",
    act: () =>
      post(["disks"], { disk_name: name.value, size_gib: size.valueAsNumber || undefined }).then(
        () => `${name.value} is created.`,
      ),
  });
}

/** @param {Disk} disk */
function clone({ disk_name }) {
  const name = nameInput();
  ask({
    name: `Clone ${disk_name}`,
    content: field("Name of the copy", name),
    verb: "Clone",
    act: () =>
      post(["disks", disk_name, "clone"], { disk_name: name.value }).then(() => `${name.value} is created.`),
  });
}

/** @param {Disk} disk */
function remove({ disk_name }) {
  ask({
    name: `Delete ${disk_name}?`,
    content: h("p", {}, "You can restore it until it is erased. The list will say when that is."),
    verb: "Delete disk",
    isDestructive: true,
    act: () => post(["disks", disk_name, "delete"]).then(() => `${disk_name} is deleted.`),
  });
}

/** @param {Disk} disk */
function restore({ disk_name }) {
  ask({
    name: `Restore ${disk_name}?`,
    content: h("p", {}, "It comes back with its files."),
    verb: "Restore disk",
    act: () => post(["disks", disk_name, "restore"]).then(() => `${disk_name} is restored.`),
  });
}
