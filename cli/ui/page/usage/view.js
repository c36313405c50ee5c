// GPU-hours, cost and waste.

import { get } from "../api.js";
import { h, redraw } from "../dom.js";
import { DAY, amount, date, money, percent } from "../format.js";
import { empty, heading, legend, loading, meter, segments, stat } from "../parts.js";
import { refresh } from "../refresh.js";
import { parameter } from "../route.js";
import { hoursOf, sumBy } from "./sums.js";

/** @type {[string, string][]} */
const PERIODS = [
  ["1", "Day"],
  ["7", "Week"],
  ["30", "30 days"],
  ["90", "90 days"],
];
/** A report can read many megabytes of records, so an event is no reason to read them again. */
const FRESH_MILLISECONDS = 300_000;

/** @returns {View} */
export function usageView() {
  const [top, body] = [h("div"), h("div", { class: "stack" })];
  const days = () => PERIODS.find(([value]) => value === parameter("days"))?.[0] ?? "7";
  let shown = { days: "", at: 0 };

  async function load() {
    const wanted = days();
    if (wanted === shown.days && Date.now() - shown.at < FRESH_MILLISECONDS) return;
    redraw(
      top,
      heading(
        "Usage",
        "GPU-hours, and their cost at the operator's prices.",
        segments("days", PERIODS, wanted),
      ),
    );
    if (wanted !== shown.days) {
      shown = { days: "", at: 0 };
      redraw(body, loading());
    }
    const since = new Date(Date.now() - Number(wanted) * DAY).toISOString();
    redraw(body, report(...(await Promise.all([read("user", since), read("team", since)]))));
    shown = { days: wanted, at: Date.now() };
  }

  return {
    element: h("section", {}, top, body),
    load,
    draw: refresh,
    seconds: () => FRESH_MILLISECONDS / 1000,
  };
}

/** @param {string} by @param {Time} since */
async function read(by, since) {
  /** @type {Usage} */
  const all = await get(["usage"], { by, since, paged: true });
  while (all.next_cursor) {
    /** @type {Usage} */
    const page = await get(["usage"], { by, cursor: all.next_cursor });
    all.rows.push(...page.rows);
    all.fleet.push(...page.fleet);
    all.next_cursor = page.next_cursor;
  }
  return all;
}

/** @param {Usage} byUser @param {Usage} byTeam */
function report({ rows, fleet, since, fleet_since }, byTeam) {
  const [all] = sumBy(rows, () => ["", ""], fleet);
  if (!all)
    return h(
      "div",
      { class: "card" },
      empty("Nothing was used in this period", "Hours count from when a reservation is ready."),
    );
  const costing = (/** @type {number} */ cost) => (all.cost === null ? "" : `, costing ${money(cost)}`);
  const held = all.busy + all.idle;
  // The fleet is counted by model, and a MIG type's name begins with its model's.
  const model = (/** @type {string} */ type) => type.replace(/-mig-.*/, "");
  return [
    h(
      "div",
      { class: "stats" },
      stat("GPU-hours held", amount(held), `${percent(held, hoursOf(all))} of the fleet's`),
      stat(
        "Cost",
        all.cost === null ? "–" : money(all.cost),
        all.cost === null
          ? "The operator has set no prices"
          : `${money(all.cost - all.unheldCost)} of it for hours held`,
      ),
      stat("Held but idle", percent(all.idle, held), `${amount(all.idle)} GPU-hours${costing(all.idleCost)}`),
      stat(
        "Held by nobody",
        percent(all.unheld, hoursOf(all)),
        `${amount(all.unheld)} GPU-hours${costing(all.unheldCost)}`,
      ),
    ),
    legend([
      ["busy", "Busy"],
      ["warn", "Held but idle"],
      ["plain", "Held by nobody"],
    ]),
    h(
      "div",
      { class: "charts" },
      chart(
        "Type",
        sumBy(rows, ({ gpu_type }) => [model(gpu_type), model(gpu_type)], fleet),
      ),
      chart(
        "Team",
        sumBy(byTeam.rows, ({ team }) => [team ?? "", team || "No team"]),
      ),
      chart(
        "Person",
        sumBy(rows, ({ owner, user_id }) => [owner ?? "", user_id ?? ""]),
      ),
    ),
    fleet_since &&
      Date.parse(fleet_since) - Date.parse(since) > DAY / 24 &&
      h("small", {}, `Hours that nobody held are counted from ${date(fleet_since)}.`),
    all.cost !== null &&
      rows.some((row) => row.unpriced_node_hours > 0) &&
      h("small", {}, "Some hours had no price, and are missing from the cost."),
  ];
}

/** @param {string} name @param {import("./sums.js").Sum[]} sums */
function chart(name, sums) {
  const longest = Math.max(...sums.map(hoursOf));
  const line = (/** @type {import("./sums.js").Sum} */ sum) => {
    const words = `${amount(sum.busy)} busy, ${amount(sum.idle)} idle${sum.unheld ? `, ${amount(sum.unheld)} held by nobody` : ""}`;
    return h(
      "tr",
      {},
      h("th", { scope: "row", title: sum.label }, sum.label),
      h(
        "td",
        {},
        meter(
          [
            ["busy", sum.busy],
            ["warn", sum.idle],
            ["plain", sum.unheld],
          ],
          longest,
          words,
        ),
      ),
      h("td", {}, amount(hoursOf(sum))),
      h("td", {}, sum.cost === null ? "–" : money(sum.cost)),
    );
  };
  return h(
    "div",
    { class: "card" },
    h(
      "table",
      { class: "bars" },
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          [name, "", "GPU-hours", "Cost"].map((column) => h("th", { scope: "col" }, column)),
        ),
      ),
      h("tbody", {}, sums.map(line)),
    ),
  );
}
