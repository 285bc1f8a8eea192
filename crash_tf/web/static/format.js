// Labels, dates and numbers.
import { createElement } from "./dom.js";

export const KIND_LABELS = { crash: "Likely crash", candidate: "Candidate", flagged: "Flagged", manual: "Marked by you" };
export const VERDICT_LABELS = { confirmed: "Confirmed", dismissed: "Dismissed" };

// A camera's clock has no time zone. Treating it as UTC prevents daylight saving adjustments.
const parseClock = (clock, seconds = 0) => new Date(Date.parse(`${clock}Z`) + Math.round(seconds * 1000));
const createFormatter = (options) => new Intl.DateTimeFormat(undefined, { timeZone: "UTC", ...options });
const DATE = createFormatter({ weekday: "short", year: "numeric", month: "short", day: "numeric" });

export const formatDate = (clock) => DATE.format(parseClock(clock));

/** The time of day `seconds` after `clock`, or without a clock the offset as m:ss. */
export function formatTime(clock, seconds = 0, fractionDigits = 0) {
  const text = parseClock(clock ?? "2000-01-01T00:00", clock ? seconds : Math.max(seconds, 0)).toISOString();
  const time = text.slice(11, fractionDigits ? 20 + fractionDigits : 19);
  return clock ? time : time.replace(/^00:0?/, "");
}

export function formatDuration(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const formatCount = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export function formatIncidentTime({ wall_clock, is_clock_coarse, file_name, start }) {
  if (!wall_clock) return `${formatTime(null, start)} in ${file_name}`;
  return `${formatDate(wall_clock)}, ${formatTime(wall_clock).slice(0, is_clock_coarse ? 5 : 8)}`;
}

export function createTags({ kind, verdict, is_preliminary }) {
  const createTag = (name, label) => createElement("span", { className: `tag ${name}` }, label);
  return [createTag(kind, KIND_LABELS[kind]), verdict ? createTag(verdict, VERDICT_LABELS[verdict]) : is_preliminary && createTag("preliminary", "Preliminary")].filter(Boolean);
}
