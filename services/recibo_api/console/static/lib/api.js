// The public API, and who is using it.
import { parse, stringify } from "./json.js";
import { renew } from "./oidc.js";
import { isTransientError } from "./retry.js";

const stored = () => JSON.parse(sessionStorage.getItem("tokens")) ?? {};

const READER_ROLES = ["viewer", "auditor", "starter", "operator"];

export const session = {
  caller: null,
  onRefused: () => {},
  get token() {
    return stored().token;
  },
  keep: (tokens) => sessionStorage.setItem("tokens", JSON.stringify(tokens)),
  hasAny(roles) {
    return this.caller.roles.some((role) => role === "*" || roles.some((name) => `${role}:`.startsWith(`${name}:`)));
  },
  get reads() {
    return this.hasAny(READER_ROLES);
  },
  get readsWorkspace() {
    return !this.caller.tenant && this.caller.roles.some((role) => role === "*" || READER_ROLES.includes(role));
  },
  get operates() {
    return this.hasAny(["operator"]);
  },
};

class ApiError extends Error {
  constructor(status, message, problem = {}) {
    super(message);
    this.status = status;
    this.problem = problem;
  }
}

async function send(path, token, { method, body, headers, isDownload }) {
  try {
    const response = await fetch(`v1/${path}`, {
      method,
      body,
      cache: "no-store",
      headers: { ...headers, Authorization: `Bearer ${token}` },
      signal: isDownload ? null : AbortSignal.timeout(60_000),
    });
    if (isDownload && response.ok) return { status: response.status, blob: await response.blob() };
    return { status: response.status, text: await response.text() };
  } catch {
    throw new ApiError(0, "The API can't be reached.");
  }
}

let renewal = { of: null };

/** Requests that are refused together share one renewal, since a refresh token may serve only once. */
function renewed(tokens) {
  if (renewal.of !== tokens.token) {
    const keep = (fresh) => stored().token === tokens.token && session.keep(fresh);
    // After an outage of the issuer or the API, the next request renews again and the user stays signed in.
    const handleError = (error) => {
      if (!isTransientError(error)) return;
      renewal = { of: null };
      throw error;
    };
    renewal = { of: tokens.token, done: renew(tokens).then(keep, handleError) };
  }
  return renewal.done;
}

function detailOf({ status, text }) {
  try {
    return JSON.parse(text).detail.toString();
  } catch {
    return `The API answered with ${status}.`;
  }
}

function parseProblem({ text }) {
  try {
    return JSON.parse(text) ?? {};
  } catch {
    return {};
  }
}

async function request(path, options) {
  const tokens = stored();
  let answer = await send(path, tokens.token, options);
  if (answer.status === 401 && tokens.refresh) {
    await renewed(tokens);
    answer = await send(path, session.token, options);
  }
  if (answer.status < 300) return answer.blob ?? parse(answer.text);
  if (answer.status === 401) session.onRefused(detailOf(answer));
  throw new ApiError(answer.status, detailOf(answer), parseProblem(answer));
}

export function queryOf(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const text = String(new URLSearchParams(pairs.filter(([, value]) => value)));
  return text && `?${text}`;
}

export const api = {
  get: (path, query = {}, headers = {}) => request(path + queryOf(query), { headers }),
  getBlob: (path, query) => request(path + queryOf(query), { isDownload: true }),
  post: (path, body = {}, headers = {}) => request(path, { method: "POST", body: stringify(body), headers }),
};

export function nullIfMissing(error) {
  if (error.status === 404) return null;
  throw error;
}
