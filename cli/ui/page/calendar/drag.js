// Booking by dragging across a gap.

import { h } from "../dom.js";
import { DAY, HOUR, MINUTE, clock, duration } from "../format.js";
import { draggedSpan, position } from "./layout.js";

/** @param {PointerEvent} press @param {Host} host @param {Span} shown @returns {Promise<Span | null>} */
export function followDrag(press, host, shown) {
  const track = press.currentTarget;
  if (press.button !== 0 || press.target !== track || !(track instanceof HTMLElement))
    return Promise.resolve(null);
  const length = shown.until - shown.from;
  const step = length <= DAY ? 15 * MINUTE : HOUR;
  const timeAt = (/** @type {PointerEvent} */ event) => {
    const { left, width } = track.getBoundingClientRect();
    return shown.from + length * Math.min(Math.max((event.clientX - left) / width, 0), 1);
  };
  const anchor = timeAt(press);
  const ghost = h("div", { class: "ghost", hidden: true });
  track.append(ghost);
  track.setPointerCapture(press.pointerId);

  return new Promise((resolve) => {
    const listening = new AbortController();
    const { signal } = listening;
    const spanTo = (/** @type {PointerEvent} */ event) =>
      draggedSpan(host, { anchor, pointer: timeAt(event), step, now: Date.now() });
    const finish = (/** @type {Span | null} */ span) => {
      listening.abort();
      ghost.remove();
      resolve(span);
    };
    const move = (/** @type {PointerEvent} */ event) => {
      const span = spanTo(event);
      ghost.hidden = !span;
      if (!span) return;
      Object.assign(ghost.style, position(span, shown));
      ghost.textContent = `${clock(span.from)} · ${duration(span.until - span.from)}`;
    };
    track.addEventListener("pointermove", move, { signal });
    track.addEventListener("pointerup", (event) => finish(spanTo(event)), { signal });
    track.addEventListener("pointercancel", () => finish(null), { signal });
    addEventListener("keydown", (event) => event.key === "Escape" && finish(null), { signal });
  });
}
