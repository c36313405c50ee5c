// The log and the results of one node of one try.

import { get, send } from "../api.js";
import { h, redraw } from "../dom.js";
import { amount, errorText } from "../format.js";
import { button } from "../parts.js";
import { toast } from "../toast.js";
import { plainText } from "./terminal.js";

const MOST_CHARACTERS = 1 << 20;
const AT_END_WITHIN_PIXELS = 24;

export class Output {
  #log = h("pre", { class: "log", tabindex: 0, role: "log", "aria-label": "Log", "data-empty": "Loading…" });
  #footer = h("div", { class: "actions" });
  element = h("div", { class: "stack" }, this.#log, this.#footer);
  /** A character can be split between two chunks. */
  #decoder = new TextDecoder();
  /** @type {string | null} */
  #lastChunk = null;
  #isCut = false;
  #isComplete = false;
  #job;
  #try;
  #node;

  /** @param {Job} job @param {Try} itsTry @param {number} node */
  constructor(job, itsTry, node) {
    this.#job = job;
    this.#try = itsTry;
    this.#node = node;
  }

  /** @param {Try} itsTry @param {number} node */
  shows(itsTry, node) {
    return itsTry.reservation_id === this.#try.reservation_id && node === this.#node;
  }

  /** @param {Try} itsTry As it is now. */
  async update({ state, ended_at }) {
    if (this.#isComplete) return;
    if (state !== "queued") await this.#readLog();
    const results = ended_at ? await this.#resultButtons() : [];
    this.#isComplete = ended_at !== null;
    this.#log.dataset["empty"] = ended_at
      ? "No output is stored."
      : state === "queued"
        ? "It has not started yet."
        : "No output yet.";
    redraw(
      this.#footer,
      results,
      this.#lastChunk && button("Download log", () => this.#download("logs/", "log.txt")),
      this.#isCut && h("small", {}, "Only the end of the log is shown."),
      state === "running" && h("small", { class: "live" }, "Following"),
    );
  }

  /** @param {string} prefix */
  #selection(prefix) {
    return {
      job_id: this.#job.job_id,
      task: this.#try.task,
      number: this.#try.number,
      prefix: `node-${this.#node}/${prefix}`,
    };
  }

  async #readLog() {
    const reply = await send("/local/log", { ...this.#selection("logs/"), after: this.#lastChunk });
    const more = this.#decoder.decode(await reply.arrayBuffer(), { stream: true });
    this.#lastChunk = reply.headers.get("berth-last") ?? this.#lastChunk;
    if (!more) return;
    const log = this.#log;
    const hasGap = reply.headers.get("berth-skipped-bytes") !== "0";
    const before = hasGap ? "" : log.textContent;
    const text = plainText(before + more);
    this.#isCut ||= hasGap || text.length > MOST_CHARACTERS;
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < AT_END_WITHIN_PIXELS;
    // Appending keeps what the user has selected.
    if (!hasGap && text.length <= MOST_CHARACTERS && text.startsWith(before))
      log.append(text.slice(before.length));
    else log.textContent = text.slice(-MOST_CHARACTERS);
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }

  async #resultButtons() {
    const { task, number, prefix } = this.#selection("results/");
    /** @type {{files: {name: string, bytes: number}[]}} */
    const { files } = await get(["jobs", this.#job.job_id, "files"], { task, try: number, prefix });
    // The index is written last, so without it an archive may lack parts.
    if (!files.some((file) => file.name === `${prefix}index.json`)) return [];
    return Object.entries({ named: "results", changed: "changed files" }).map(([archive, label]) => {
      const parts = files.filter((file) => file.name.startsWith(`${prefix}${archive}-`));
      const bytes = parts.reduce((sum, part) => sum + part.bytes, 0);
      const size = bytes < 1e6 ? `${amount(bytes / 1e3)} kB` : `${amount(bytes / 1e6)} MB`;
      return (
        bytes > 0 &&
        button(
          `Download ${label} (${size})`,
          () => this.#download(`results/${archive}-`, `${archive}.tar`),
          "primary",
        )
      );
    });
  }

  /** @param {string} prefix @param {string} ending */
  async #download(prefix, ending) {
    try {
      const { path } = await (await send("/local/download", this.#selection(prefix))).json();
      const parts = [
        this.#job.job_id,
        this.#job.array && `task-${this.#try.task}`,
        this.#job.nodes > 1 && `node-${this.#node}`,
        ending,
      ];
      h("a", { href: path, download: parts.filter(Boolean).join("-") }).click();
    } catch (error) {
      toast(errorText(error));
    }
  }
}
