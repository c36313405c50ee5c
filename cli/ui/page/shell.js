// The bar at the top: navigation, the user and the theme.

import { h } from "./dom.js";
import { badge, button } from "./parts.js";
import { link } from "./route.js";

const SECTIONS = ["Calendar", "Reserve", "Reservations", "Jobs", "Disks", "Fleet", "Usage"];

/** @param {Whoami} me */
export function topBar(me) {
  const tab = (/** @type {string} */ name) =>
    h("a", { href: link(name.toLowerCase()), "data-section": name.toLowerCase() }, name);
  const theme = button("◐", switchTheme, "icon");
  theme.ariaLabel = theme.title = "Switch between light and dark";
  return h(
    "header",
    { class: "top" },
    h("a", { class: "brand", href: link("calendar") }, h("img", { src: "/icon.svg", alt: "" }), "berth"),
    h("nav", { "aria-label": "Sections" }, SECTIONS.map(tab)),
    h("span", { class: "me", title: me.owner }, h("bdi", {}, me.user_id), me.is_admin && badge("admin")),
    theme,
  );
}

/** @param {string} section */
export function markSection(section) {
  for (const tab of document.querySelectorAll("nav a")) {
    const isCurrent = tab.getAttribute("data-section") === section;
    tab.ariaCurrent = isCurrent ? "page" : null;
    if (isCurrent) document.title = `${tab.textContent} · berth`;
  }
}

/** Without a choice, the system's theme holds. */
export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  localStorage.setItem("theme", (localStorage.getItem("theme") ?? system) === "dark" ? "light" : "dark");
  applyTheme();
}
