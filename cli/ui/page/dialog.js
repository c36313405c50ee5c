// Modal dialogs. The browser traps the focus, and closes them on Escape.

import { h, redraw } from "./dom.js";
import { errorText } from "./format.js";
import { button, callout } from "./parts.js";
import { refreshAfterChange } from "./refresh.js";
import { toast } from "./toast.js";

/** @param {string} name @param {Child} content */
export function openDialog(name, content, kind = "") {
  const dialog = h(
    "dialog",
    { class: kind, "aria-label": name },
    h("h2", {}, name),
    content,
    closeButton(() => dialog.close()),
  );
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** @param {() => void} onclick */
export function closeButton(onclick) {
  return h("button", { type: "button", class: "close", "aria-label": "Close", onclick }, "×");
}

/**
 * Asks before a change. A refusal stays in the dialog, beside what the user typed.
 * @param {object} question
 * @param {string} question.name
 * @param {Child} question.content
 * @param {string} question.verb
 * @param {boolean} [question.isDestructive]
 * @param {() => Promise<string>} question.act Returns what to tell the user.
 */
export function ask({ name, content, verb, isDestructive, act }) {
  const refusal = h("div");
  const confirm = h("button", { class: `button ${isDestructive ? "destructive" : "primary"}` }, verb);
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      toast(await act());
      dialog.close();
      refreshAfterChange();
    } catch (error) {
      redraw(refusal, callout("bad", errorText(error)));
      confirm.disabled = false;
    }
  };
  const actions = h(
    "div",
    { class: "actions" },
    button("Back", () => dialog.close()),
    confirm,
  );
  const dialog = openDialog(name, h("form", { class: "stack", onsubmit }, content, refusal, actions));
}
