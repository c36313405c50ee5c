// Builds elements. A string is always text, never markup.

/**
 * @typedef {string | number | boolean | null | undefined} Attribute
 * @typedef {Record<string, Attribute | ((event: never) => unknown) | Record<string, string | number>>} Properties
 */

/**
 * A function is a listener, named as in `onclick`. An object holds styles, which the page's security policy allows only through the CSS object model.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Properties} [properties]
 * @param {Child[]} children
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (value === null || value === undefined || value === false) continue;
    if (typeof value === "function") {
      element.addEventListener(name.slice("on".length), /** @type {EventListener} */ (value));
    } else if (typeof value === "object") {
      for (const [property, setting] of Object.entries(value))
        element.style.setProperty(property, String(setting));
    } else {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children @returns {(Node | string)[]} */
function nodes(children) {
  return children.flatMap((child) => (Array.isArray(child) ? nodes(child) : child ? [child] : []));
}

/**
 * Replaces an element's children unless they would look the same, so that a refresh keeps the user's selection. Focus returns to the same link or control.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function redraw(parent, ...children) {
  const fresh = [...h("div", {}, children).childNodes];
  const old = parent.childNodes;
  if (fresh.length === old.length && fresh.every((node, index) => node.isEqualNode(old.item(index)))) return;
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  parent.replaceChildren(...fresh);
  if (focused) refocus(parent, focused);
}

/** Focuses the element that has taken the place of `former`. @param {HTMLElement} parent @param {Element} former */
export function refocus(parent, former) {
  const identity = (/** @type {Element} */ element) =>
    element.getAttribute("data-key") ?? element.getAttribute("aria-label") ?? element.textContent;
  const twin = [...parent.querySelectorAll(former.tagName)].find(
    (element) => identity(element) === identity(former),
  );
  if (twin instanceof HTMLElement) twin.focus({ preventScroll: true });
}
