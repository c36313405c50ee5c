// A user and an admin, in order, on the lab that tests/lab/tests/ui prepares.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import http from "node:http";
import { after, test } from "node:test";

import { launch, open, read, variable } from "./browser.js";

/** @typedef {import("playwright-core").Page} Page */

const HOUR = 3_600_000;
const HOSTILE = variable("HOSTILE");
/** @type {string[]} */
const faults = [];
const browser = await launch();
after(() => browser.close());
const user = await open(browser, variable("USER_LINK"), faults);
const admin = await open(browser, variable("ADMIN_LINK"), faults);
const drawer = user.getByRole("complementary");

/** @type {{hosts: Host[]}} */
const { hosts } = await read(user, "/v1/hosts?gpu_type=h100");
const freeHost = hosts.find((host) => host.bookings.length === 0)?.name ?? assert.fail("no host is free");
let hasFailed = false;

/** Each step builds on the last, so those after a failure are skipped. @param {string} name @param {() => Promise<void>} body */
function step(name, body) {
  test(name, async (context) => {
    if (hasFailed) return context.skip();
    try {
      await body();
      assert.deepEqual(faults, []);
    } catch (error) {
      hasFailed = true;
      for (const [who, page] of Object.entries({ user, admin })) {
        const path = `${variable("LOGS")}/${who}.png`;
        await page.screenshot({ path });
        context.diagnostic(`The ${who}'s screen is in ${path}`);
      }
      throw error;
    }
  });
}

/** @param {Page} page @param {string} section */
async function visit(page, section) {
  await page.getByRole("navigation").getByRole("link", { name: section, exact: true }).click();
  await page.getByRole("heading", { name: section, exact: true, level: 1 }).waitFor();
}

/** @param {Page | import("playwright-core").Locator} within @param {string} name */
function press(within, name) {
  return within.getByRole("button", { name, exact: true }).click();
}

/** @param {string} name @returns {Promise<Reservation>} */
async function reservationNamed(name) {
  return (await read(user, `/v1/reservations?name=${name}`)).reservations[0];
}

step("hostile names stay text, and a link survives a reload", async () => {
  assert.doesNotMatch(user.url(), /token/);
  await user.getByLabel("Filter by person").selectOption(HOSTILE);
  await user.locator(`[data-host="${freeHost}"]`).waitFor({ state: "detached" });
  await user.locator(".bar", { hasText: HOSTILE }).press("Enter");
  await drawer.getByRole("heading", { name: HOSTILE }).waitFor();
  await user.reload();
  await drawer.getByRole("heading", { name: HOSTILE }).waitFor();
  assert.equal(await user.getByLabel("Filter by person").inputValue(), HOSTILE);
  assert.equal(await drawer.getByRole("button", { name: "Cancel" }).count(), 0, "it is another's");
  await user.keyboard.press("Escape");
  await drawer.waitFor({ state: "detached" });
  // Toasts go away by themselves, so they are noted for a later step.
  await user.locator(".toasts").evaluate((toasts) => {
    const note = () => (sessionStorage["toasts"] += toasts.textContent);
    new MutationObserver(note).observe(toasts, { childList: true });
  });

  for (const section of ["Fleet", "Usage", "Jobs"]) {
    await visit(user, section);
    await user.getByText(HOSTILE, { exact: true }).first().waitFor();
    assert.equal(await user.locator("main img").count(), 0);
  }
});

step("the form says when it would start, and reserves what starts sooner", async () => {
  await visit(user, "Reserve");
  await user.getByRole("radio", { name: "h100" }).check();
  await user.getByLabel("Hours").fill("9999");
  await user.getByRole("alert").waitFor();
  await user.getByLabel("Hours").fill("2");
  await user.getByLabel("Name", { exact: true }).fill("from-the-form");
  await user.getByLabel("Hosts", { exact: true }).fill("2");
  await user.getByRole("heading", { name: "Starts by" }).waitFor();
  await user.getByRole("button", { name: /starts? now/ }).click();
  await user.getByRole("heading", { name: "Starts now" }).waitFor();
  assert.deepEqual((await read(user, "/v1/reservations?gpu_type=h100")).reservations, []);

  await press(user, "Reserve");
  await drawer.getByText("berth ssh").waitFor();
  const made = await reservationNamed("from-the-form");
  assert.deepEqual([made.status, made.nodes, made.gpu_count, made.duration_hours], ["active", 1, 8, 2]);
  // From the user's own defaults.
  assert.equal(
    (await read(user, `/v1/reservations/${made.reservation_id}`)).details.image,
    "lab.invalid/own-dev:1",
  );
});

step("extending shows a refusal in place, and then succeeds", async () => {
  await press(drawer, "Extend");
  const dialog = user.getByRole("dialog");
  await dialog.getByLabel("More hours").fill("9999");
  await press(dialog, "Extend");
  await dialog.getByRole("alert").waitFor();
  await dialog.getByLabel("More hours").fill("1");
  await press(dialog, "Extend");
  await drawer.getByText("3h", { exact: true }).waitFor();
});

step("sharing adds a public key, and never sends a private one", async () => {
  await press(drawer, "Share");
  const dialog = user.getByRole("dialog");
  await dialog.getByLabel("With").selectOption("key");
  await dialog.getByLabel("Name or key").fill("-----BEGIN OPENSSH PRIVATE KEY-----");
  await press(dialog, "Share");
  await dialog.getByRole("alert").getByText("was not sent").waitFor();
  await dialog.getByLabel("Name or key").fill(variable("FRIENDS_KEY"));
  await press(dialog, "Share");
  await dialog.waitFor({ state: "detached" });
  const { reservation_id } = await reservationNamed("from-the-form");
  assert.equal((await read(user, `/v1/reservations/${reservation_id}`)).details.ssh_public_keys.length, 2);
});

step("sharing by name refuses a stranger, and takes a known user", async () => {
  await press(drawer, "Share");
  const dialog = user.getByRole("dialog");
  await dialog.getByLabel("Name or key").fill("nobody");
  await press(dialog, "Share");
  await dialog.getByRole("alert").getByText("knows nobody named").waitFor();
  await dialog.getByLabel("Name or key").fill("admin");
  await press(dialog, "Share");
  await dialog.waitFor({ state: "detached" });
  assert.equal((await reservationNamed("from-the-form")).guests.length, 1);

  await press(drawer, "Unshare");
  await press(dialog, "Unshare");
  await dialog.waitFor({ state: "detached" });
  assert.deepEqual((await reservationNamed("from-the-form")).guests, []);
});

step("a drag across a gap books it", async () => {
  // Three days from a local midnight, so that each hour is a 72nd of the track.
  const day = new Date(Date.now() + 48 * HOUR).toISOString().slice(0, 10);
  const from = new Date(`${day}T00:00+05:30`);
  await user.goto(new URL(`#/calendar?zoom=72&from=${from.toISOString()}`, user.url()).href);
  const track = user.locator(`[data-host="${freeHost}"] .track`);
  await track.hover();
  const { x, y, width, height } = await track.evaluate((element) => element.getBoundingClientRect().toJSON());
  await user.mouse.move(x + (width * 10) / 72, y + height / 2);
  await user.mouse.down();
  await user.mouse.move(x + (width * 16) / 72, y + height / 2, { steps: 3 });
  await user.mouse.up();

  const dialog = user.getByRole("dialog");
  await dialog.getByLabel("Name", { exact: true }).fill("by-drag");
  await dialog.getByRole("heading", { name: /^Free .* 10:00$/ }).waitFor();
  await press(dialog, "Book");
  await track.locator(".bar.booked", { hasText: "by-drag" }).waitFor();
  const booked = await reservationNamed("by-drag");
  assert.equal(Date.parse(booked.start_at ?? ""), from.getTime() + 10 * HOUR);
  assert.deepEqual([booked.gpu_count, booked.duration_hours], [8, 6]);
});

step("a job's log is followed, and its results are downloaded", async () => {
  await visit(user, "Jobs");
  await user.getByRole("link", { name: HOSTILE }).click();
  const log = user.getByRole("log");
  await log.getByText(`first ${HOSTILE}`).waitFor();
  assert.doesNotMatch(await log.innerText(), /second/);
  await writeFile(`${variable("SHARED")}/go`, "");
  await log.getByText("second").waitFor();
  assert.equal(await log.textContent(), `first ${HOSTILE}\nsecond\n`);

  const download = async (/** @type {RegExp} */ name) => {
    const [started] = await Promise.all([
      user.waitForEvent("download"),
      user.getByRole("button", { name }).click(),
    ]);
    const path = await started.path();
    assert.equal((await fetch(started.url())).status, 404, "its link works once");
    return path;
  };
  const archive = await download(/^Download changed files/);
  assert.equal(
    execFileSync("tar", ["-xOf", archive, "--wildcards", "*score.txt"], { encoding: "utf8" }),
    "0.93\n",
  );
  assert.equal(await readFile(await download(/^Download log/), "utf8"), await log.textContent());
});

step("an event is announced", async () => {
  await user.waitForFunction(() => sessionStorage["toasts"].includes("from-the-form: Ready"));
});

step("a disk is created, deleted and restored", async () => {
  await visit(user, "Disks");
  await user.getByText("No disks yet").waitFor();
  await press(user, "New disk");
  const dialog = user.getByRole("dialog");
  await dialog.getByLabel("Name").fill("work");
  await dialog.getByLabel("Size").fill("20");
  await press(dialog, "Create");
  const row = user.getByRole("row", { name: /work.*20 GiB/ });
  await press(row, "Delete");
  await press(dialog, "Delete disk");
  await press(row, "Restore");
  await press(dialog, "Restore disk");
  await row.getByText("free").waitFor();
});

step("cancelling ends the reservation", async () => {
  await visit(user, "Reservations");
  await user.getByRole("link", { name: "from-the-form" }).click();
  await press(drawer, "Cancel");
  await press(user.getByRole("dialog"), "Cancel reservation");
  await drawer.locator(".badge", { hasText: "cancelled" }).waitFor();
  assert.equal((await reservationNamed("from-the-form")).status, "cancelled");
});

step("an admin drains a host and restores it, and a user is not offered that", async () => {
  await visit(admin, "Fleet");
  const row = admin.getByRole("row", { name: freeHost });
  await row.getByRole("checkbox").check();
  await press(admin, "Drain");
  const dialog = admin.getByRole("dialog");
  await dialog.getByLabel("Reason").fill(HOSTILE);
  await press(dialog, "Drain");
  await row.getByText("onerror=alert(1)").waitFor();

  await visit(user, "Calendar");
  await user.locator(`[data-host="${freeHost}"] .bar.closed`).waitFor();
  await visit(user, "Fleet");
  await user.getByRole("row", { name: freeHost }).getByText("closed", { exact: true }).waitFor();
  assert.equal(await user.getByRole("button", { name: "Drain" }).count(), 0);

  await row.getByRole("checkbox").check();
  await press(admin, "Restore");
  await press(dialog, "Restore");
  await row.getByText("closed", { exact: true }).waitFor({ state: "detached" });
});

step("an admin schedules maintenance, in local time", async () => {
  const day = new Date(Date.now() + 240 * HOUR).toISOString().slice(0, 10);
  const row = admin.getByRole("row", { name: freeHost });
  await row.getByRole("checkbox").check();
  await press(admin, "Schedule maintenance");
  const dialog = admin.getByRole("dialog");
  await dialog.getByLabel("From").fill(`${day}T22:00`);
  await press(dialog, "Schedule");
  await row.getByText("22:00").waitFor();
  /** @type {{hosts: Host[]}} */
  const fleet = await read(admin, "/v1/hosts");
  const windows = fleet.hosts.flatMap((host) =>
    host.windows.map(({ from, until }) => [host.name, from, until]),
  );
  assert.deepEqual(windows, [[freeHost, `${day}T16:30:00Z`, `${day}T20:30:00Z`]]);
});

step("another origin is refused, even with the token", async () => {
  const authorization = `Bearer ${await admin.evaluate(() => localStorage.getItem("token"))}`;
  const cancel = new URL("/v1/reservations/hostile/cancel", admin.url()).href;
  const site = http.createServer((_, reply) => reply.end("another site")).listen(0, "127.0.0.1");
  await once(site, "listening");
  const origin = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (site.address()).port}`;
  const other = await browser.newPage();
  await other.goto(origin).finally(() => site.close().closeAllConnections());
  const outcome = await other.evaluate(
    ({ cancel, authorization }) =>
      fetch(cancel, { method: "POST", headers: { authorization }, body: "{}" }).then(
        () => "sent",
        () => "blocked",
      ),
    { cancel, authorization },
  );
  assert.equal(outcome, "blocked");

  // The server must not rely on the browser for that.
  const refusal = async (/** @type {Record<string, string>} */ headers, url = cancel) => {
    const [reply] = await once(http.request(url, { method: "POST", headers }).end("{}"), "response");
    return JSON.parse(Buffer.concat(await reply.toArray()).toString()).code;
  };
  const usersToken = await user.evaluate(() => localStorage.getItem("token"));
  assert.equal(await refusal({ authorization, origin }), "wrong_origin");
  assert.equal(await refusal({ authorization, host: `other.invalid:${new URL(cancel).port}` }), "wrong_host");
  assert.equal(await refusal({}), "wrong_token");
  assert.equal(await refusal({ authorization: `Bearer ${usersToken}` }), "wrong_token");
  assert.equal(await refusal({}, new URL("/local/keys", cancel).href), "wrong_token");
  assert.equal(await refusal({ authorization }, new URL("/v2/whoami", cancel).href), "no_route");
  assert.equal((await read(admin, "/v1/reservations/hostile")).status, "active");

  await other.goto(new URL("/", cancel).href);
  await other.getByText("Open the link that `berth ui` printed").waitFor();
  const insertMarkup = () => document.createRange().createContextualFragment("<b>markup</b>");
  await assert.rejects(other.evaluate(insertMarkup), /TrustedHTML/);
});

// The lab would take minutes to add so many nodes, so these replies are made up.
step("the calendar and the fleet hold 400 hosts, and an outage keeps what was shown", async () => {
  const busy = hosts.find((host) => host.bookings.length > 0);
  const many = Array.from({ length: 400 }, (_, index) => ({
    ...busy,
    name: `host-${index}`,
    gpu_type: index < 390 ? "h100" : "b200",
  }));
  await user.route("**/v1/hosts*", (route) => {
    const isFirst = !route.request().url().includes("cursor=more");
    return route.fulfill({
      json: { hosts: isFirst ? many.slice(0, 250) : many.slice(250), next_cursor: isFirst ? "more" : null },
    });
  });
  await visit(user, "Calendar");
  await user.locator('[data-host="host-399"] .bar').click();
  await drawer.getByRole("heading", { name: HOSTILE }).waitFor();
  assert.equal(await user.locator(".row").count(), 400);
  await user.keyboard.press("Escape");
  await user.getByLabel("Filter by type").selectOption("b200");
  await user.locator('[data-host="host-0"]').waitFor({ state: "detached" });
  assert.equal(await user.locator(".row").count(), 10);
  await visit(user, "Fleet");
  await user.getByText("host-399").waitFor();

  await user.route("**/v1/hosts*", (route) => route.abort());
  await user.evaluate('import("/refresh.js").then(({ refresh }) => refresh())');
  await user.getByRole("alert").getByText("berth ui does not answer").waitFor();
  assert.equal(await user.locator("tbody tr").count(), 400);
});
