// The reserve form's controls, and the request that they describe.

import { h } from "../dom.js";
import { HOUR, inputTime } from "../format.js";
import { field, meter, options } from "../parts.js";

/**
 * @typedef {Omit<Change, "message"> & {image: string | null, disk_name: string | null}} Defaults
 * @typedef {{offers: Offer[], offeredHours: number, limits: Limits, disks: Disk[], defaults: Defaults}} Choices
 * @typedef {Alternative & {gpu_type?: string}} Change
 * @typedef {{type: string, gpus: number, host: string, span: Span}} Gap
 */

const USUAL_HOURS = 8;

export class Fields {
  #choices;
  #gap;
  #types;
  #gpus = h("input", { type: "number", min: 1, required: true, value: 1 });
  #nodes = h("input", { type: "number", min: 1, required: true, value: 1 });
  #hours = h("input", { type: "number", min: 0.01, step: "any", required: true });
  #start = h(
    "select",
    {},
    options(
      [
        ["soonest", "As soon as possible"],
        ["booked", "At a set time"],
      ],
      "soonest",
    ),
  );
  #time = h("input", { type: "datetime-local", required: true });
  #name = h("input", { placeholder: "Optional", autocomplete: "off" });
  #disk = h("input", { placeholder: "None", list: "disks", autocomplete: "off" });
  #image = h("input", { placeholder: "The type's default" });
  #team = h("select");
  #onHost = h("input", { type: "checkbox", checked: true });

  /** @param {Choices} choices @param {Gap | null} gap */
  constructor(choices, gap) {
    this.#choices = choices;
    this.#gap = gap;
    this.#types = choices.offers.map((offer, index) =>
      h("input", { type: "radio", name: "type", value: offer.gpu_type, checked: index === 0 }),
    );
    this.#team.append(
      ...options(
        choices.limits.teams.map((team) => [team, team]),
        "",
      ),
    );
    this.#hours.value = String(Math.min(USUAL_HOURS, choices.limits.longest_lease_hours));
    this.#time.value = inputTime(gap?.span.from ?? new Date(Date.now() + HOUR).setMinutes(60, 0, 0));
    this.#disk.value = choices.defaults.disk_name ?? "";
    this.#image.value = choices.defaults.image ?? "";
    const isOffered = choices.offers.some((offer) => offer.gpu_type === choices.defaults.gpu_type);
    const size = isOffered ? {} : { gpu_type: undefined, gpu_count: null };
    this.take({ ...choices.defaults, ...size, nodes: null });
    if (gap) {
      this.#gpus.value = String(gap.gpus);
      this.#hours.value = String((gap.span.until - gap.span.from) / HOUR);
      this.#start.value = "booked";
    }
    this.element = this.#layOut();
    this.element.addEventListener("input", () => this.#keepConsistent());
    this.#keepConsistent();
  }

  #layOut() {
    const { offers, limits, disks } = this.#choices;
    const card = (/** @type {Offer} */ { gpu_type, free, total }, /** @type {number} */ index) => {
      const stock = total ? `${free} of ${total} free` : "Starts on demand";
      return h(
        "label",
        { class: "offer" },
        this.#types[index],
        h("b", {}, gpu_type),
        h("small", {}, stock),
        meter([["good", free]], total, stock),
      );
    };
    return h(
      "div",
      { class: "stack" },
      !this.#gap && h("div", { class: "offers", role: "radiogroup", "aria-label": "Type" }, offers.map(card)),
      h(
        "div",
        { class: "fields" },
        field("GPUs per host", this.#gpus),
        !this.#gap && field("Hosts", this.#nodes),
        field("Hours", this.#hours),
      ),
      h(
        "div",
        { class: "fields" },
        !this.#gap && field("Start", this.#start),
        field("Start time", this.#time),
      ),
      h(
        "div",
        { class: "fields" },
        field("Name", this.#name),
        field("Disk", this.#disk, "Keeps /home/dev. A new name creates one."),
        limits.teams.length > 1 && field("Team", this.#team),
      ),
      field("Image", this.#image),
      h(
        "datalist",
        { id: "disks" },
        disks.map((disk) => h("option", { value: disk.disk_name })),
      ),
      this.#gap && h("label", { class: "check" }, this.#onHost, `Only on ${this.#gap.host}`),
    );
  }

  #type() {
    return this.#gap?.type ?? this.#types.find((radio) => radio.checked)?.value ?? "";
  }

  /** A group takes whole hosts, and a CPU type has no GPUs. */
  #keepConsistent() {
    const sizes = this.#choices.offers.find((offer) => offer.gpu_type === this.#type())?.sizes ?? [];
    const largest = Math.max(...sizes.map((size) => size.gpu_count));
    this.#gpus.disabled = largest === 0 || this.#nodes.valueAsNumber > 1;
    if (this.#gpus.disabled && largest >= 0) this.#gpus.value = String(largest);
    else if (this.#gpus.value === "0" && document.activeElement !== this.#gpus) this.#gpus.value = "1";
    this.#time.disabled = this.#start.value !== "booked";
  }

  /** @param {Omit<Change, "message">} change */
  take({ gpu_type, duration_hours, gpu_count, nodes }) {
    if (gpu_type) for (const radio of this.#types) radio.checked = radio.value === gpu_type;
    if (duration_hours !== null) this.#hours.value = String(duration_hours);
    if (gpu_count !== null) this.#gpus.value = String(gpu_count);
    if (nodes !== null) this.#nodes.value = String(nodes);
    this.#keepConsistent();
  }

  /** Only for a form that is valid. */
  request() {
    const text = (/** @type {{value: string}} */ control) => control.value.trim() || undefined;
    return {
      gpu_type: this.#type(),
      gpu_count: this.#gpus.disabled ? undefined : this.#gpus.valueAsNumber,
      nodes: this.#nodes.valueAsNumber,
      duration_hours: this.#hours.valueAsNumber,
      start_at: this.#time.disabled ? undefined : new Date(this.#time.value).toISOString(),
      name: text(this.#name),
      disk_name: text(this.#disk),
      image: text(this.#image),
      team: text(this.#team),
      host_names: this.#gap && this.#onHost.checked ? [this.#gap.host] : undefined,
    };
  }
}
