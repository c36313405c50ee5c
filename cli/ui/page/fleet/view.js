// Hosts: their health, their EFA and who has them.

import { list } from "../api.js";
import { h, redraw } from "../dom.js";
import { byTypeAndName, counted, localised, percent, shortHost, title, when } from "../format.js";
import { gpuUse } from "../mine/words.js";
import {
  badge,
  button,
  empty,
  filter,
  heading,
  loading,
  meter,
  segments,
  stat,
  table,
  twoLines,
} from "../parts.js";
import { parameter, setParameters } from "../route.js";
import { drain, restore, scheduleMaintenance } from "./actions.js";
import { Efa } from "./efa.js";

/** @type {[string, string][]} */
const STATES = [
  ["", "All"],
  ["in use", "In use"],
  ["idle", "Idle"],
  ["closed", "Closed"],
];

/** @param {Whoami} me @returns {View} */
export function fleetView(me) {
  const [stats, filters, actions, body] = [
    h("div", { class: "stats" }),
    h("div", { class: "actions" }),
    h("div", { class: "actions" }),
    h("div", {}, loading()),
  ];
  const search = h("input", {
    type: "search",
    placeholder: "Find a host",
    "aria-label": "Find a host",
    value: parameter("search"),
  });
  search.addEventListener("input", () => setParameters({ search: search.value }));
  const efa = new Efa(me);
  /** @type {Host[] | undefined} */
  let hosts;
  /** @type {Set<string>} */
  const ticked = new Set();
  const shown = () => hosts?.filter(isWanted) ?? [];
  // A host that a filter hides must not be drained unseen.
  const chosen = () => shown().filter((host) => ticked.has(host.name));

  /** @param {string} label @param {() => Host[]} some */
  function checkbox(label, some) {
    const checked = some().every((host) => ticked.has(host.name));
    const onchange = () => {
      for (const { name } of some()) ticked[checked ? "delete" : "add"](name);
      draw();
    };
    return h("input", { type: "checkbox", "aria-label": label, checked, onchange });
  }

  function adminActions() {
    const action = (/** @type {string} */ label, /** @type {typeof drain} */ act) =>
      Object.assign(
        button(label, () => act(chosen(), () => ticked.clear())),
        { disabled: chosen().length === 0 },
      );
    return [
      h("small", {}, chosen().length ? `${chosen().length} selected` : "Select hosts to"),
      action("Drain", drain),
      action("Schedule maintenance", scheduleMaintenance),
      action("Restore", restore),
    ];
  }

  function draw() {
    if (!hosts) return;
    redraw(stats, summary(hosts));
    redraw(
      filters,
      filter(
        "type",
        "All types",
        hosts.map((host) => host.gpu_type),
      ),
      segments("state", STATES, parameter("state")),
    );
    redraw(actions, me.is_admin && adminActions());
    const row = (/** @type {Host} */ host) => [
      h(
        "div",
        { class: "check" },
        me.is_admin && checkbox(`Select ${host.name}`, () => [host]),
        h(
          "div",
          {},
          twoLines(
            h("b", { title: host.name }, shortHost(host.name)),
            `${host.instance_type} · ${host.zone}`,
          ),
        ),
      ),
      health(host),
      gpus(host),
      efa.describe(host),
      holders(host),
    ];
    const columns = [
      h("div", { class: "check" }, me.is_admin && checkbox("Select all hosts", shown), "Host"),
      "State",
      "GPUs",
      "EFA",
      "Held by",
    ];
    const nothing = h(
      "div",
      { class: "card" },
      empty(
        "No hosts",
        hosts.length
          ? "None matches these filters."
          : "Hosts appear here within a minute of joining the cluster.",
      ),
    );
    redraw(body, shown().length > 0 ? table(columns, shown().map(row)) : nothing);
  }

  async function load() {
    hosts = /** @type {Host[]} */ (await list(["hosts"]));
    hosts.sort(byTypeAndName);
    efa.compare(hosts);
    draw();
    await efa.readVerdicts(shown());
    draw();
  }

  const top = heading("Fleet", "The hosts that berth may lend.", actions);
  return {
    element: h(
      "section",
      { class: "stack fleet" },
      top,
      stats,
      h("div", { class: "toolbar" }, filters, search),
      body,
    ),
    load,
    draw,
    seconds: () => 60,
  };
}

/** @param {Host} host */
function running(host) {
  return host.bookings.filter((booking) => booking.status !== "queued");
}

/** @param {Host} host */
function heldGpus(host) {
  return running(host).reduce(
    (sum, booking) => sum + (booking.gpu_type === host.gpu_type ? booking.gpu_count : 0),
    0,
  );
}

/** @param {Host} host */
function stateOf(host) {
  return host.closed ? "closed" : running(host).length > 0 || host.foreign_gpus > 0 ? "in use" : "idle";
}

/** @param {Host} host */
function isWanted(host) {
  return (
    ["", host.gpu_type].includes(parameter("type")) &&
    ["", stateOf(host)].includes(parameter("state")) &&
    host.name.includes(parameter("search").trim())
  );
}

/** @param {Host[]} hosts */
function summary(hosts) {
  const inState = (/** @type {string} */ state) => hosts.filter((host) => stateOf(host) === state);
  const gpusOf = (/** @type {Host[]} */ some) => some.reduce((sum, host) => sum + host.gpus, 0);
  const held = hosts.reduce((sum, host) => sum + heldGpus(host), 0);
  return [
    stat("Hosts", String(hosts.length), counted(gpusOf(hosts), "GPU")),
    stat("GPUs held", percent(held, gpusOf(hosts)), `${held} of ${gpusOf(hosts)}`),
    stat(
      "Idle hosts",
      String(inState("idle").length),
      `${counted(gpusOf(inState("idle")), "GPU")} that nobody holds`,
    ),
    stat(
      "Closed hosts",
      String(inState("closed").length),
      `${hosts.filter((host) => host.windows.length > 0).length} with maintenance or an end date`,
    ),
  ];
}

/** @param {Host} host */
function health(host) {
  const state = stateOf(host);
  const notes = new Set(
    [host.closed, ...host.windows.map((window) => window.reason)].flatMap((note) =>
      note ? [localised(note.message)] : [],
    ),
  );
  return twoLines(
    badge(state, host.closed ? "bad" : state === "idle" ? "good" : "busy"),
    [...notes].join(" "),
  );
}

/** @param {Host} host */
function gpus(host) {
  const held = `${heldGpus(host)} of ${host.gpus} ${host.gpu_type}`;
  return twoLines(
    meter(
      [
        ["busy", heldGpus(host)],
        ["plain", host.foreign_gpus],
      ],
      host.gpus,
      held,
    ),
    [held, host.foreign_gpus > 0 && `, ${host.foreign_gpus} in other pods`],
  );
}

/** @param {Host} host */
function holders(host) {
  const holder = (/** @type {Booking} */ one) =>
    h(
      "div",
      { class: "holder" },
      h(
        "button",
        {
          type: "button",
          class: "link",
          "data-key": `${host.name} ${one.reservation_id}`,
          onclick: () => setParameters({ r: one.reservation_id }),
        },
        title(one),
      ),
      h("small", {}, one.user_id),
      gpuUse(one.activity),
    );
  const next = host.bookings.map((booking) => booking.from).sort()[0];
  return running(host).length > 0
    ? running(host).map(holder)
    : h("small", {}, next ? `Next taken ${when(next)}` : "Nobody");
}
