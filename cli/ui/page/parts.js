// The small pieces that all views are made of.

import { h } from "./dom.js";
import { errorText, localised } from "./format.js";
import { parameter, setParameters } from "./route.js";
import { toast } from "./toast.js";

/** @typedef {"good" | "busy" | "warn" | "bad" | "plain"} Tone */

/** @type {Record<string, Tone>} */
const TONES = {
  active: "good",
  succeeded: "good",
  free: "good",
  running: "busy",
  preparing: "busy",
  in_use: "busy",
  copying: "busy",
  booked: "busy",
  queued: "warn",
  stopping: "warn",
  failed: "bad",
  timed_out: "bad",
  lost: "bad",
  copy_failed: "bad",
};

/** @param {string} status */
export function toneOf(status) {
  return TONES[status] ?? "plain";
}

/** @param {string} status @param {Tone} [tone] */
export function badge(status, tone = toneOf(status)) {
  return h("span", { class: `badge ${tone}` }, status.replaceAll("_", " "));
}

/** @param {string} label @param {() => unknown} onclick */
export function button(label, onclick, kind = "") {
  return h("button", { type: "button", class: `button ${kind}`, onclick }, label);
}

/** @param {Child} name @param {Child} summary @param {Child[]} actions */
export function heading(name, summary, ...actions) {
  return h(
    "header",
    { class: "heading" },
    h("div", {}, h("h1", {}, name), h("p", { class: "muted" }, summary)),
    h("div", { class: "actions" }, actions),
  );
}

/** @param {string} name @param {Child} advice @param {Child} [action] */
export function empty(name, advice, action) {
  return h("div", { class: "empty" }, h("h2", {}, name), h("p", { class: "muted" }, advice), action);
}

export function loading() {
  return h("div", { class: "loading", role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i"));
}

/** @param {Tone} tone @param {string} message @param {Child} [action] */
export function callout(tone, message, action) {
  return h(
    "div",
    { class: `callout ${tone}`, role: tone === "bad" && "alert" },
    h("span", {}, localised(message)),
    action,
  );
}

/** @param {string} label @param {string} value @param {Child} [detail] */
export function stat(label, value, detail) {
  return h(
    "div",
    { class: "stat card" },
    h("span", { class: "muted" }, label),
    h("strong", {}, value),
    h("small", {}, detail),
  );
}

/** A bar of parts, each with its class and size. @param {[string, number][]} parts @param {number} whole @param {string} label */
export function meter(parts, whole, label) {
  const piece = (/** @type {[string, number]} */ [kind, size]) =>
    size > 0 && h("i", { class: kind, style: { width: `${(100 * size) / whole}%` } });
  return h("span", { class: "meter", role: "img", "aria-label": label, title: label }, parts.map(piece));
}

/** @param {[string, string][]} entries Each has a class and a label. */
export function legend(entries) {
  return h(
    "div",
    { class: "legend" },
    entries.map(([kind, label]) => h("span", {}, h("i", { class: kind }), label)),
  );
}

/** @param {Child[]} columns @param {Child[][]} rows */
export function table(columns, rows) {
  return h(
    "div",
    { class: "card scrolls" },
    h(
      "table",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          columns.map((column) => h("th", { scope: "col" }, column)),
        ),
      ),
      h(
        "tbody",
        {},
        rows.map((cells) =>
          h(
            "tr",
            {},
            cells.map((cell) => h("td", {}, cell)),
          ),
        ),
      ),
    ),
  );
}

/** @param {Child} main @param {Child} detail */
export function twoLines(main, detail) {
  return [h("div", {}, main), detail && h("small", {}, detail)];
}

/** Leaves out those without a value. @param {[string, Child][]} pairs */
export function facts(pairs) {
  return h(
    "dl",
    { class: "facts" },
    pairs.map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export function field(label, control, hint) {
  return h(
    "div",
    { class: "field" },
    h("label", {}, h("span", {}, label), control),
    hint && h("small", {}, hint),
  );
}

/** @param {[string, string][]} choices Each has a value and a label. @param {string} chosen */
export function options(choices, chosen) {
  return choices.map(([value, label]) => h("option", { value, selected: value === chosen }, label));
}

/** A menu for one of the link's parameters. @param {string} name @param {string} all @param {(string | null)[]} values */
export function filter(name, all, values) {
  const chosen = parameter(name);
  const known = [...new Set([...values, chosen])].flatMap((value) => (value ? [value] : [])).sort();
  const select = h(
    "select",
    { "aria-label": `Filter by ${name}` },
    options([["", all]], chosen),
    options(
      known.map((value) => [value, value]),
      chosen,
    ),
  );
  select.addEventListener("change", () => setParameters({ [name]: select.value }));
  return select;
}

/** A row of buttons for one of the link's parameters. @param {string} name @param {[string, string][]} choices @param {string} chosen */
export function segments(name, choices, chosen) {
  const segment = (/** @type {[string, string]} */ [value, label]) =>
    h(
      "button",
      {
        type: "button",
        "aria-pressed": String(value === chosen),
        onclick: () => setParameters({ [name]: value }),
      },
      label,
    );
  return h("div", { class: "segments", role: "group", "aria-label": name }, choices.map(segment));
}

/** @param {string} command */
export function copyable(command) {
  const copy = () =>
    navigator.clipboard.writeText(command).then(
      () => toast("Copied."),
      (error) => toast(errorText(error)),
    );
  return h("div", { class: "copyable" }, h("code", {}, command), button("Copy", copy, "small"));
}
