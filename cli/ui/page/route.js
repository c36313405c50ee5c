// The link's fragment holds what is on screen, as in #/calendar?zoom=168&r=ID.

/** Leaves out parameters without a value. @param {Query} query */
export function queryText(query) {
  const given = Object.entries(query).filter(
    ([, value]) => value !== null && value !== undefined && value !== "",
  );
  const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return text && `?${text}`;
}

function parts() {
  const [path = "", ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path: path || "calendar", parameters: new URLSearchParams(query.join("?")) };
}

export function currentPath() {
  return parts().path;
}

/** Empty if it is absent. @param {string} name */
export function parameter(name) {
  return parts().parameters.get(name) ?? "";
}

/** @param {string} path @param {Query} [query] */
export function link(path, query = {}) {
  return `#/${path}${queryText(query)}`;
}

/** The present link, with these parameters changed. @param {Query} changes */
export function linkWith(changes) {
  const { path, parameters } = parts();
  return link(path, { ...Object.fromEntries(parameters), ...changes });
}

/** Changes parameters without a new entry in the browser's history. @param {Query} changes */
export function setParameters(changes) {
  location.replace(linkWith(changes));
}

/** @param {string} id */
export function jobLink(id) {
  return link(`jobs/${encodeURIComponent(id)}`);
}
