// When views load. Only those on screen do, and none while the tab is hidden.

import { get } from "./api.js";
import { h, redraw } from "./dom.js";
import { MINUTE, errorText, localised, shortId } from "./format.js";
import { button, callout } from "./parts.js";
import { toast } from "./toast.js";

const EVENTS_EVERY_MILLISECONDS = 10_000;
/** An event can appear two minutes after its time. */
const EVENTS_OVERLAP = 3 * MINUTE;
/** The reconciler acts on a change a moment after the API has taken it. */
const SETTLING_MILLISECONDS = [0, 3000, 10_000];
const RETRY_SECONDS = 15;

/** @type {Set<LiveView>} */
const onScreen = new Set();

/** A view that keeps itself up to date. After an error it goes on showing what it last had. */
export class LiveView {
  #error = h("div", { class: "view-error" });
  #isLoading = false;
  #isDue = false;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;

  /** @param {View} view */
  constructor(view) {
    this.view = view;
    this.element = h("div", { class: "view" }, this.#error, view.element);
    onScreen.add(this);
    void this.load();
  }

  async load() {
    clearTimeout(this.#timer);
    this.#isDue = true;
    if (this.#isLoading || document.hidden || !onScreen.has(this)) return;
    this.#isDue = false;
    this.#isLoading = true;
    let seconds = RETRY_SECONDS;
    try {
      await this.view.load();
      redraw(this.#error);
      seconds = this.view.seconds();
    } catch (error) {
      redraw(
        this.#error,
        callout(
          "bad",
          errorText(error),
          button("Try again", () => this.load(), "small"),
        ),
      );
    }
    this.#isLoading = false;
    this.#timer = setTimeout(() => this.load(), this.#isDue ? 0 : seconds * 1000);
  }

  loadIfDue() {
    if (this.#isDue) void this.load();
  }

  remove() {
    onScreen.delete(this);
    clearTimeout(this.#timer);
    this.element.remove();
  }
}

export function refresh() {
  for (const view of onScreen) void view.load();
}

export function refreshAfterChange() {
  for (const delay of SETTLING_MILLISECONDS) setTimeout(refresh, delay);
}

/** The user's own events cost one small query, so they are the signal to read anything larger. */
export function watchForChanges() {
  document.addEventListener("visibilitychange", () => onScreen.forEach((view) => view.loadIfDue()));
  const seen = new Set();
  /** @type {number | undefined} By the API's clock. */
  let checkedAt;
  const check = async () => {
    const since = new Date((checkedAt ?? Date.now()) - EVENTS_OVERLAP).toISOString();
    const { now, events } = await eventsSince(since);
    const fresh = events.filter((event) => !seen.has(event.id));
    for (const event of fresh) seen.add(event.id);
    if (checkedAt !== undefined && fresh.length > 0) {
      for (const event of fresh) toast(eventText(event));
      refresh();
    }
    checkedAt = Date.parse(now);
  };
  const loop = async () => {
    // The view's own load reports an outage.
    if (!document.hidden) await check().catch(() => undefined);
    setTimeout(loop, EVENTS_EVERY_MILLISECONDS);
  };
  void loop();
}

/** @param {Time} since @param {string} [cursor] @returns {Promise<{now: Time, events: Notice[]}>} */
async function eventsSince(since, cursor) {
  /** @type {{now: Time, events: Notice[], next_cursor: string | null}} */
  const page = await get(["events"], { since, cursor });
  const rest = page.next_cursor ? (await eventsSince(since, page.next_cursor)).events : [];
  return { now: page.now, events: [...page.events, ...rest] };
}

/** @param {Notice} event */
function eventText({ name, job_id, reservation_id, message }) {
  const subject = name ?? shortId(job_id ?? reservation_id ?? "berth");
  return `${subject}: ${localised(message)}`;
}
