// Calls to `berth ui`, which signs those under /v1 and passes them to the API.

import { queryText } from "./route.js";

export class Problem extends Error {
  /** @param {string} code @param {string} detail */
  constructor(code, detail) {
    super(detail);
    this.code = code;
  }
}

/** Moves the token from the link to this origin's storage, where a reload and a new tab find it. */
export function takeToken() {
  const token = /^#token=([\w-]+)$/.exec(location.hash)?.[1];
  if (token) {
    localStorage.setItem("token", token);
    history.replaceState(null, "", "#/calendar");
  }
  return token !== undefined;
}

/** With a body it is a POST. @param {string} path @param {object} [body] */
export async function send(path, body) {
  const reply = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { authorization: `Bearer ${localStorage.getItem("token")}` },
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new Problem(
      "stopped",
      "berth ui does not answer. If you have stopped it, run it again for a new link.",
    );
  });
  if (reply.ok) return reply;
  const problem = await reply.json().catch(() => ({}));
  throw new Problem(
    problem.code ?? "unavailable",
    problem.detail ?? `The request failed with status ${reply.status}.`,
  );
}

/** @param {string[]} path @param {Query} query */
function address(path, query) {
  return `/v1/${path.map(encodeURIComponent).join("/")}${queryText(query)}`;
}

/** @template T @param {string[]} path @param {Query} [query] @returns {Promise<T>} */
export async function get(path, query = {}) {
  return (await send(address(path, query))).json();
}

/** @template T @param {string[]} path @param {object} [body] @param {Query} [query] @returns {Promise<T>} */
export async function post(path, body = {}, query = {}) {
  return (await send(address(path, query), body)).json();
}

/**
 * Follows a list's pages until there are `most` items. The list's field has the name of the path's last part.
 * @template T
 * @param {string[]} path
 * @param {Query} [query]
 * @returns {Promise<T[]>}
 */
export async function list(path, query = {}, most = Infinity) {
  const items = [];
  let cursor = null;
  do {
    /** @type {Record<string, T[]> & {next_cursor?: string | null}} */
    const page = await get(path, { ...query, cursor });
    items.push(...(page[path.at(-1) ?? ""] ?? []));
    cursor = page.next_cursor;
  } while (cursor && items.length < most);
  return items;
}

/** @param {boolean} everyone @returns {Promise<Reservation[]>} */
export function openReservations(everyone) {
  return list(["reservations"], { everyone, status: "queued,preparing,active", limit: 500 });
}
