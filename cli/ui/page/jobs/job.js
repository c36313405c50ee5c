// One job: its tasks, and the log and results of one try.

import { get, list, post } from "../api.js";
import { ask } from "../dialog.js";
import { h, redraw } from "../dom.js";
import { hardware, when } from "../format.js";
import { button, callout, facts, heading, loading, options, toneOf } from "../parts.js";
import { refresh } from "../refresh.js";
import { linkWith, parameter, setParameters } from "../route.js";
import { jobBadge, jobTitle, runTime, taskSummary } from "./list.js";
import { Output } from "./output.js";

/** An array's tries can fill many pages, so they are read only when its counts change, or this often. */
const TRIES_LAST_MILLISECONDS = 30_000;

/** @param {string} id @returns {View} */
export function jobView(id) {
  const [top, choice, outputs] = [
    h("div", { class: "stack" }, loading()),
    h("div", { class: "stack" }),
    h("div"),
  ];
  /** @type {Job | undefined} */
  let job;
  let known = { tries: /** @type {Try[]} */ ([]), counts: "", at: 0 };
  /** @type {Output | undefined} */
  let output;

  /** @param {Job} of */
  async function triesOf(of) {
    if (!of.array) return of.tries;
    const counts = JSON.stringify(of.tasks);
    if (counts !== known.counts || Date.now() - known.at > TRIES_LAST_MILLISECONDS) {
      known = { tries: await list(["jobs", id, "tries"]), counts, at: Date.now() };
    }
    return known.tries;
  }

  async function load() {
    job = /** @type {Job} */ (await get(["jobs", id]));
    const tries = await triesOf(job);
    const task = Number(parameter("task") || (tries[0]?.task ?? 0));
    const ofTask = tries.filter((one) => one.task === task);
    const chosen = ofTask.find((one) => String(one.number) === parameter("try")) ?? ofTask.at(-1);
    const node = Math.min(Number(parameter("node")) || 0, Math.max(job.nodes - 1, 0));
    redraw(top, overview(job));
    redraw(choice, job.array && taskGrid(job, tries, task), chosen && tryBar(job, ofTask, chosen, node));
    if (!chosen) {
      output = undefined;
      outputs.replaceChildren();
      return;
    }
    if (!output?.shows(chosen, node)) {
      output = new Output(job, chosen, node);
      outputs.replaceChildren(output.element);
    }
    await output.update(chosen);
  }

  const seconds = () => (job?.ended_at ? 300 : job?.state === "running" ? 3 : 5);
  return { element: h("section", { class: "stack" }, top, choice, outputs), load, draw: refresh, seconds };
}

/** @param {Job} job */
function overview(job) {
  const news = job.obstacle ?? job.reason;
  const times = [`submitted ${when(job.created_at)}`, job.started_at && `ran for ${runTime(job)}`];
  return [
    heading(
      [h("bdi", {}, jobTitle(job)), jobBadge(job)],
      [hardware(job), ...times].filter(Boolean).join(" · "),
      !job.ended_at && button("Cancel job", () => cancel(job), "danger"),
    ),
    news && callout(["failed", "timed_out"].includes(job.state) ? "bad" : "plain", news.message),
    job.warnings.map((warning) => callout("warn", warning.message)),
    h(
      "div",
      { class: "card padded" },
      facts([
        ["Command", h("code", {}, job.command)],
        ["Array", job.array],
        ["Id", job.job_id],
      ]),
    ),
  ];
}

/** A square for each task that has begun, in the colour of its latest try. @param {Job} job @param {Try[]} tries @param {number} chosen */
function taskGrid(job, tries, chosen) {
  const latest = new Map(tries.map((one) => [one.task, one]));
  const square = (/** @type {Try} */ { task, state }) => {
    const label = `Task ${task}: ${state.replace("_", " ")}`;
    return h(
      "button",
      {
        type: "button",
        class: toneOf(state),
        title: label,
        "aria-label": label,
        "data-key": task,
        "aria-pressed": String(task === chosen),
        onclick: () => setParameters({ task, try: null }),
      },
      String(task),
    );
  };
  return h(
    "div",
    { class: "card padded stack" },
    h("div", { class: "task-summary" }, taskSummary(job)),
    h("div", { class: "tasks" }, [...latest.values()].map(square)),
  );
}

/** @param {Job} job @param {Try[]} tries @param {Try} chosen @param {number} node */
function tryBar(job, tries, chosen, node) {
  const menu = (/** @type {string} */ name, /** @type {number[]} */ values, /** @type {number} */ value) => {
    const select = h(
      "select",
      { "aria-label": name },
      options(
        values.map((one) => [String(one), `${name} ${one}`]),
        String(value),
      ),
    );
    select.addEventListener("change", () => setParameters({ [name.toLowerCase()]: select.value }));
    return values.length > 1 && select;
  };
  const hasOwnReason =
    chosen.reason && chosen.state !== "succeeded" && chosen.reason.message !== job.reason?.message;
  return [
    h(
      "div",
      { class: "toolbar" },
      h("h2", {}, job.array ? `Output of task ${chosen.task}` : "Output"),
      h(
        "div",
        { class: "actions" },
        menu(
          "Try",
          tries.map((one) => one.number),
          chosen.number,
        ),
        menu("Node", [...Array(job.nodes).keys()], node),
        h(
          "a",
          { href: linkWith({ r: chosen.reservation_id }) },
          chosen.state === "queued" ? "Why it waits" : "Hosts and history",
        ),
      ),
    ),
    hasOwnReason && callout("plain", chosen.reason?.message ?? ""),
    chosen.warning && callout("warn", chosen.warning.message),
  ];
}

/** @param {Job} job */
function cancel(job) {
  ask({
    name: `Cancel ${jobTitle(job)}?`,
    content: h(
      "p",
      {},
      `Its programs get SIGTERM, and its results so far are stored.${job.array ? " Tasks that have not begun never will." : ""}`,
    ),
    verb: "Cancel job",
    isDestructive: true,
    act: () => post(["jobs", job.job_id, "cancel"]).then(() => `${jobTitle(job)} is stopping.`),
  });
}
