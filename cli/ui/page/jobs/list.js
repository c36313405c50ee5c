// The user's jobs.

import { list } from "../api.js";
import { h, redraw } from "../dom.js";
import { duration, hardware, localised, shortId, when } from "../format.js";
import { badge, copyable, empty, heading, loading, meter, table, toneOf, twoLines } from "../parts.js";
import { jobLink } from "../route.js";

const MOST_RECENT = 100;
/** @type {JobState[]} */
const STATES = ["succeeded", "failed", "timed_out", "cancelled", "running", "queued"];

/** @returns {View} */
export function jobsView() {
  const body = h("div", {}, loading());
  let hasOpen = false;
  async function load() {
    /** @type {[Job[], Job[]]} */
    const [open, recent] = await Promise.all([
      list(["jobs"], { open: true, limit: 200 }),
      list(["jobs"], {}, MOST_RECENT),
    ]);
    const jobs = [...open, ...recent.filter((job) => !open.some((other) => other.job_id === job.job_id))];
    hasOpen = open.length > 0;
    const nothing = h(
      "div",
      { class: "card" },
      empty(
        "No jobs yet",
        "Submit one from the folder that has your code.",
        copyable("berth submit h100 -- python train.py"),
      ),
    );
    redraw(
      body,
      jobs.length > 0 ? table(["Job", "State", "Hardware", "Tasks", "Submitted"], jobs.map(cells)) : nothing,
    );
  }
  const top = heading("Jobs", "Your open jobs, and then the most recent.");
  return { element: h("section", { class: "jobs" }, top, body), load, seconds: () => (hasOpen ? 15 : 60) };
}

/** @param {Job} job */
function cells(job) {
  return [
    twoLines(
      h("a", { class: "row-link", href: jobLink(job.job_id) }, jobTitle(job)),
      h("code", { class: "clipped" }, job.command),
    ),
    twoLines(
      jobBadge(job),
      job.obstacle
        ? localised(job.obstacle.message)
        : job.exit_status
          ? `Exit status ${job.exit_status}`
          : null,
    ),
    hardware(job),
    job.array ? taskSummary(job) : "1",
    twoLines(when(job.created_at), job.started_at && `Ran for ${runTime(job)}`),
  ];
}

/** @param {Job} job */
export function jobTitle(job) {
  return job.name ?? shortId(job.job_id);
}

/** @param {Job} job */
export function jobBadge(job) {
  return badge(job.is_stopping ? "stopping" : job.state);
}

/** @param {Job} job */
export function runTime({ started_at, ended_at }) {
  return started_at && duration((ended_at ? Date.parse(ended_at) : Date.now()) - Date.parse(started_at));
}

/** @param {Job} job */
export function taskSummary({ tasks }) {
  const states = STATES.filter((state) => tasks[state] > 0);
  const words = states.map((state) => `${tasks[state]} ${state.replace("_", " ")}`).join(", ");
  const all = states.reduce((sum, state) => sum + tasks[state], 0);
  return twoLines(
    meter(
      states.map((state) => [state === "queued" ? "none" : toneOf(state), tasks[state]]),
      all,
      words,
    ),
    words,
  );
}
