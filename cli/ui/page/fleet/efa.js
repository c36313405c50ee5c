// What is known of each host's EFA. The API keeps a verdict on the reservation that was checked, for its owner and admins.

import { get } from "../api.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { badge, twoLines } from "../parts.js";

/** Each verdict is one call, so a large fleet's come over several refreshes. */
const VERDICTS_PER_LOAD = 12;

export class Efa {
  /** @type {Map<string, Note | null>} */
  #verdicts = new Map();
  /** @type {Map<string, number>} */
  #mostDevices = new Map();
  #me;

  /** @param {Whoami} me */
  constructor(me) {
    this.#me = me;
  }

  /** Notes the most devices that any host of each instance type has. @param {Host[]} hosts */
  compare(hosts) {
    this.#mostDevices.clear();
    for (const { instance_type, efa_devices } of hosts) {
      this.#mostDevices.set(instance_type, Math.max(efa_devices, this.#mostDevices.get(instance_type) ?? 0));
    }
  }

  /** @param {Host[]} hosts */
  async readVerdicts(hosts) {
    const checked = hosts.flatMap((host) =>
      host.bookings.filter(
        (one) => host.efa_devices > 0 && one.status === "active" && one.gpu_count === host.gpus,
      ),
    );
    const ids = new Set(
      checked.filter((one) => one.is_yours || this.#me.is_admin).map((one) => one.reservation_id),
    );
    for (const id of [...ids].filter((one) => !this.#verdicts.has(one)).slice(0, VERDICTS_PER_LOAD)) {
      /** @type {Reservation} */
      const { details } = await get(["reservations", id]);
      this.#verdicts.set(id, details?.efa_verdict ?? null);
    }
  }

  /** @param {Host} host */
  describe(host) {
    const most = this.#mostDevices.get(host.instance_type) ?? 0;
    if (most === 0) return h("small", {}, "None");
    const devices = counted(host.efa_devices, "device");
    if (host.efa_devices < most) return twoLines(badge(devices, "warn"), `Others of its type have ${most}`);
    const verdict = host.bookings.map((one) => this.#verdicts.get(one.reservation_id)).find(Boolean);
    if (!verdict) return devices;
    const result =
      verdict.code === "efa_passed"
        ? badge("passed", "good")
        : badge(verdict.code.replace("efa_", ""), "warn");
    result.title = verdict.message;
    return twoLines(result, devices);
  }
}
