// Short messages that go away by themselves.

import { h } from "./dom.js";

const SHOWN_MILLISECONDS = 6000;
const MOST_SHOWN = 3;

export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {string} message */
export function toast(message) {
  const element = h("div", { class: "toast" }, message);
  toasts.append(element);
  if (toasts.childElementCount > MOST_SHOWN) toasts.firstElementChild?.remove();
  setTimeout(() => element.remove(), SHOWN_MILLISECONDS);
}
