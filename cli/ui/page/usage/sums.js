// Adds up the API's usage rows, which come in pages and by type.

/** @typedef {{label: string, busy: number, idle: number, unheld: number, cost: number | null, idleCost: number, unheldCost: number}} Sum */

/** @param {string} label @returns {Sum} */
function nothing(label) {
  return { label, busy: 0, idle: 0, unheld: 0, cost: null, idleCost: 0, unheldCost: 0 };
}

/** @param {Sum} sum */
export function hoursOf({ busy, idle, unheld }) {
  return busy + idle + unheld;
}

/**
 * The largest first. Idle time gets its share of its row's cost.
 * @param {UsageRow[]} rows
 * @param {(row: {gpu_type: string} & Partial<UsageRow>) => [key: string, label: string]} group
 * @param {FleetRow[]} [fleet] Adds the hours that nobody held.
 */
export function sumBy(rows, group, fleet = []) {
  /** @type {Map<string, Sum>} */
  const sums = new Map();
  const sumFor = (/** @type {UsageRow | FleetRow} */ row) => {
    const [key, label] = group(row);
    const sum = sums.get(key) ?? nothing(label);
    sums.set(key, sum);
    return sum;
  };
  for (const row of rows) {
    const sum = sumFor(row);
    const idle = Math.max(0, row.gpu_hours - row.busy_gpu_hours);
    sum.busy += row.busy_gpu_hours;
    sum.idle += idle;
    if (row.cost === null) continue;
    sum.cost = (sum.cost ?? 0) + row.cost;
    sum.idleCost += idle > 0 ? (row.cost * idle) / row.gpu_hours : 0;
  }
  for (const [, pages] of Map.groupBy(fleet, (row) => row.gpu_type)) {
    const total = (/** @type {(row: FleetRow) => number} */ part) =>
      pages.reduce((sum, row) => sum + part(row), 0);
    const priced = pages.some((row) => row.cost !== null);
    const sum = pages[0] && sumFor(pages[0]);
    if (!sum) continue;
    sum.unheld += Math.max(
      0,
      total((row) => row.gpu_hours - row.held_gpu_hours),
    );
    if (!priced) continue;
    const unheldCost = total((row) => (row.cost ?? 0) - row.held_cost);
    sum.unheldCost += unheldCost;
    sum.cost = (sum.cost ?? 0) + unheldCost;
  }
  return [...sums.values()].sort((one, other) => hoursOf(other) - hoursOf(one));
}
