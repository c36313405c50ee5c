// Times, numbers and names, for people. Times are local.

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

const NATURAL = new Intl.Collator(undefined, { numeric: true });
const CLOCK = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const DATE = new Intl.DateTimeFormat(undefined, { weekday: "short", day: "numeric", month: "short" });

/** @param {Time | number} time */
export function clock(time) {
  return CLOCK.format(new Date(time));
}

/** @param {Time | number} time */
export function date(time) {
  return DATE.format(new Date(time));
}

/** Such as "today 14:00". @param {Time | number} time */
export function when(time) {
  const midnight = (/** @type {Time | number} */ of) => new Date(of).setHours(0, 0, 0, 0);
  const days = Math.round((midnight(time) - midnight(Date.now())) / DAY);
  return `${["yesterday", "today", "tomorrow"][days + 1] ?? date(time)} ${clock(time)}`;
}

/** Such as "3h 20m". @param {number} milliseconds */
export function duration(milliseconds) {
  const minutes = Math.max(0, Math.round(milliseconds / MINUTE));
  const hours = Math.floor(minutes / 60);
  if (hours >= 48) return `${Math.floor(hours / 24)}d${hours % 24 ? ` ${hours % 24}h` : ""}`;
  if (hours >= 1) return `${hours}h${minutes % 60 ? ` ${minutes % 60}m` : ""}`;
  return minutes > 0 ? `${minutes}m` : "under 1m";
}

/** @param {Time} time */
export function timeUntil(time) {
  return duration(Date.parse(time) - Date.now());
}

/** The API's messages give times in UTC. @param {string} message */
export function localised(message) {
  return message.replace(/(\d{4}-\d\d-\d\d) (\d\d:\d\d) UTC/g, (whole, day, time) => {
    const parsed = Date.parse(`${day}T${time}Z`);
    return Number.isNaN(parsed) ? whole : when(parsed);
  });
}

/** @param {unknown} error */
export function errorText(error) {
  return localised(error instanceof Error ? error.message : String(error));
}

/** The value for an input of the type datetime-local. @param {number} time */
export function inputTime(time) {
  return new Date(time - new Date(time).getTimezoneOffset() * MINUTE).toISOString().slice(0, 16);
}

/** @param {number} value */
export function amount(value) {
  return value.toLocaleString(undefined, { maximumFractionDigits: Math.abs(value) < 10 ? 1 : 0 });
}

/** berth does not know the currency of the operator's prices. @param {number} value */
export function money(value) {
  const digits = Math.abs(value) < 100 ? 2 : 0;
  return value.toLocaleString(undefined, { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

/** @param {number} part @param {number} whole */
export function percent(part, whole) {
  return `${whole > 0 ? Math.round((100 * part) / whole) : 0}%`;
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {Shape} shape */
export function hardware({ gpu_type, gpu_count, nodes = 1 }) {
  const each = gpu_count ? `${gpu_count} × ${gpu_type}` : gpu_type;
  return nodes > 1 ? `${nodes} hosts of ${each}` : each || "–";
}

/** @param {string} id */
export function shortId(id) {
  return /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/.test(id) ? id.slice(0, 8) : id;
}

/** @param {{name: string | null, reservation_id: string}} reservation */
export function title({ name, reservation_id }) {
  return name ?? shortId(reservation_id);
}

/** EKS names a node as in ip-10-0-3-17.us-east-2.compute.internal. @param {string} name */
export function shortHost(name) {
  return name.replace(/\.(ec2|[\w-]+\.compute)\.internal$/, "");
}

/** @param {Host} one @param {Host} other */
export function byTypeAndName(one, other) {
  return NATURAL.compare(one.gpu_type, other.gpu_type) || NATURAL.compare(one.name, other.name);
}
