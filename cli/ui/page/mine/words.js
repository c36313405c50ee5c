// What the list and the drawer both say about a reservation.

import { h } from "../dom.js";
import { MINUTE, duration, timeUntil, when } from "../format.js";
import { badge, meter } from "../parts.js";

/** Samples are stored every five minutes, and later in a very large fleet. The command has the same limit. */
const SAMPLE_IS_STALE_AFTER = 20 * MINUTE;

/** @param {Reservation} reservation */
export function statusBadge({ status, start_at, lost_nodes, activity }) {
  if (lost_nodes.length > 0) return badge("host lost", "bad");
  if (activity?.reclaim_at) return badge("to be reclaimed", "warn");
  return badge(status === "queued" && start_at ? "booked" : status);
}

/** Its next or last moment. @param {Reservation} reservation */
export function timing({ status, ended_at, expires_at, start_at, waiting }) {
  if (ended_at) return `Ended ${when(ended_at)}`;
  if (expires_at) return `${timeUntil(expires_at)} left, until ${when(expires_at)}`;
  if (status === "queued" && start_at) return `Starts ${when(start_at)}`;
  if (!waiting) return "Starting";
  return waiting.estimated_start ? `Starts by ${when(waiting.estimated_start)}` : "No start time yet";
}

/** Null without a recent sample. @param {Activity | null} activity */
export function gpuUse(activity) {
  if (!activity || Date.now() - Date.parse(activity.sampled_at) > SAMPLE_IS_STALE_AFTER) return null;
  const { gpu_percent, idle_seconds } = activity;
  return h(
    "span",
    { class: "use" },
    gpu_percent !== null && [meter([["busy", gpu_percent]], 100, "GPU use"), `${gpu_percent}%`],
    idle_seconds >= 60 && badge(`idle ${duration(idle_seconds * 1000)}`, "warn"),
  );
}
