// Starts Chromium, and opens pages that note whatever must never happen.

import { chromium } from "playwright-core";

const PATIENCE_MILLISECONDS = 90_000;

/** @param {string} name */
export function variable(name) {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set. Run this with \`cargo xtask test ui\`.`);
  return value;
}

export function launch() {
  return chromium.launch({
    executablePath: variable("CHROMIUM"),
    chromiumSandbox: process.getuid?.() !== 0,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
      "--no-proxy-server",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ],
  });
}

/**
 * The zone is far from UTC, and not by whole hours, so that a time in the wrong zone shows.
 * @param {import("playwright-core").Browser} browser
 * @param {string} link
 * @param {string[]} faults Gets script errors, alerts, breaches of the security policy and requests to other hosts.
 */
export async function open(browser, link, faults) {
  const page = await browser.newPage({
    viewport: { width: 1280, height: 800 },
    locale: "en-GB",
    timezoneId: "Asia/Kolkata",
  });
  page.setDefaultTimeout(PATIENCE_MILLISECONDS);
  page.on("pageerror", (error) => faults.push(String(error)));
  page.on("dialog", (dialog) => {
    faults.push(`an alert: ${dialog.message()}`);
    void dialog.dismiss();
  });
  page.on("console", (message) => {
    if (/Content Security Policy|Trusted/.test(message.text())) faults.push(message.text());
  });
  page.on("request", (request) => {
    if (!/^(file:|http:\/\/127\.0\.0\.1:)/.test(request.url())) faults.push(`a request to ${request.url()}`);
  });
  await page.goto(link, { waitUntil: "commit" });
  await page.getByRole("navigation").waitFor();
  return page;
}

/** Calls the API as the page does. @param {import("playwright-core").Page} page @param {string} path */
export async function read(page, path) {
  const token = await page.evaluate(() => localStorage.getItem("token"));
  const reply = await fetch(new URL(path, page.url()), { headers: { authorization: `Bearer ${token}` } });
  return reply.json();
}
