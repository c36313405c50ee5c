import assert from "node:assert/strict";
import { test } from "node:test";

import { sumBy } from "../page/usage/sums.js";

const ROW = {
  user_id: "ada",
  owner: "one",
  team: null,
  gpu_type: "h100",
  gpu_hours: 10,
  busy_gpu_hours: 6,
  cost: 50,
  unpriced_node_hours: 0,
};

test("pages add up, and what nobody held is the rest of the fleet", () => {
  const fleet = [
    { gpu_type: "h100", gpu_hours: 100, held_gpu_hours: 10, cost: 500, held_cost: 50 },
    { gpu_type: "h100", gpu_hours: 0, held_gpu_hours: 10, cost: null, held_cost: 50 },
  ];
  assert.deepEqual(
    sumBy([ROW, ROW], ({ gpu_type }) => [gpu_type, gpu_type], fleet),
    [{ label: "h100", busy: 12, idle: 8, unheld: 80, cost: 500, idleCost: 40, unheldCost: 400 }],
  );
});

test("two owners of one name stay apart, and no price is not a price of 0", () => {
  const other = { ...ROW, owner: "other", gpu_hours: 20, cost: null };
  const sums = sumBy([ROW, other], ({ owner = "", user_id = "" }) => [owner, user_id]);
  assert.deepEqual(
    sums.map((sum) => sum.cost),
    [null, 50],
  );
});
