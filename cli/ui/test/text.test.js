import "./zone.js";

import assert from "node:assert/strict";
import { test } from "node:test";

import { HOUR, duration, inputTime, localised } from "../page/format.js";
import { plainText } from "../page/jobs/terminal.js";

test("times are local", () => {
  assert.match(localised("Free at 2020-01-05 19:00 UTC."), /^Free at \D*5\D* 14:00\.$/);
  assert.equal(localised("2020-99-99 19:00 UTC"), "2020-99-99 19:00 UTC");
  assert.equal(inputTime(Date.parse("2020-01-05T19:00Z")), "2020-01-05T14:00");
});

test("durations are short", () => {
  assert.deepEqual(
    [-1, 0.5, 1.999, 26.25, 72, 75].map((hours) => duration(hours * HOUR)),
    ["under 1m", "30m", "2h", "26h 15m", "3d", "3d 3h"],
  );
});

test("a log reads the same wherever its chunks are cut", () => {
  const output = "\x1b[1;32mok\x1b[0m\r\n 10%\r 50%\r100%\nend";
  for (let cut = 0; cut <= output.length; cut++) {
    assert.equal(
      plainText(plainText(output.slice(0, cut)) + output.slice(cut)),
      "ok\n100%\nend",
      `at ${cut}`,
    );
  }
});
