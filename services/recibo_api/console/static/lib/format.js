// Numbers, times and values as people read them.
import { isObject, stringify } from "./json.js";

const ASKED_AGAIN = "last_answer_refused,question";

export const count = (number) => number.toLocaleString("en");

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const words = (name) => name.replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase());

export const dollars = (amount) => `$${Number(amount).toFixed(Number(amount) < 1 ? 4 : 2)}`;

export const shortId = (id) => `…${id.slice(-8)}`;

export const formatPrincipal = (name, displayName) => (displayName ? `${displayName} <${name}>` : name);
export const formatRequester = (record) => formatPrincipal(record.requested_by, record.requester_display_name);
export const person = ({ by, via, display_name }) => formatPrincipal(by, display_name) + (via ? ` (through ${via})` : "");

export const clipped = (text) => text.slice(0, 120);

/** Enough of a value to tell it from its neighbours in a list. Text keeps its quotes, so "1" isn't taken for 1. */
export function gist(payload) {
  if (!isObject(payload)) return clipped(stringify(payload));
  return Object.entries(payload)
    .slice(0, 6)
    .map(([name, value]) => `${clipped(name)}: ${clipped(stringify(value))}`)
    .join(" · ");
}

/** What a question asks, and why the last answer was refused, if it is asked again for that. */
export function asking({ kind, payload }) {
  const again = kind === "question" && isObject(payload) && Object.keys(payload).sort().join() === ASKED_AGAIN;
  return again && typeof payload.last_answer_refused === "string"
    ? { asked: payload.question, refusal: payload.last_answer_refused }
    : { asked: payload, refusal: null };
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.max(Math.round(seconds * 1000), 0)} ms`;
  if (seconds < 90) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

export const between = (start, end) => duration((Date.parse(end) - Date.parse(start)) / 1000);

export function relative(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  if (Math.abs(seconds) < 5) return "just now";
  return seconds < 0 ? `${duration(Math.round(-seconds))} ago` : `in ${duration(Math.round(seconds))}`;
}

const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const moment = (time) => MOMENT.format(new Date(time)).replace(/\s/g, " ");
