// Signs in, and shows the page that the address names.
import { api, session } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { installGestureGuard } from "./lib/gestures.js";
import { finishSignIn } from "./lib/oidc.js";
import { loadWithRetry } from "./lib/retry.js";
import { isSectionPermitted } from "./lib/sections.js";
import { beginVisit, followBackLink, saveVisit } from "./lib/visit-state.js";
import { createAuditPage } from "./pages/audit.js";
import { capabilitiesPage } from "./pages/capabilities.js";
import { createConversationPage, createConversationsPage } from "./pages/conversations.js";
import { createCostPage } from "./pages/cost.js";
import { createEffectsPage } from "./pages/effects.js";
import { executionPage } from "./pages/execution.js";
import { executionsPage } from "./pages/executions.js";
import { inboxPage } from "./pages/inbox.js";
import { createSchedulesPage } from "./pages/schedules.js";
import { signInPage } from "./pages/sign-in.js";
import { startPage } from "./pages/start.js";
import { shell } from "./parts/shell.js";
import { empty } from "./parts/widgets.js";

const app = document.getElementById("app");
const ROUTES = [
  [/^(?:\/inbox(?:\/([0-9a-f]{28}(?:-[0-9a-f]{20})?))?|\/?)$/, "Inbox", inboxPage],
  [/^\/start$/, "Executions", startPage],
  [/^\/executions$/, "Executions", executionsPage],
  [/^\/executions\/([0-9a-f]{28})$/, "Executions", executionPage],
  [/^\/capabilities(?:\/([\w-]+))?$/, "Capabilities", capabilitiesPage],
  [/^\/conversations$/, "Conversations", createConversationsPage],
  [/^\/conversations\/(.+)$/, "Conversations", createConversationPage],
  [/^\/effects$/, "Effects", createEffectsPage],
  [/^\/schedules$/, "Schedules", createSchedulesPage],
  [/^\/cost$/, "Cost", createCostPage],
  [/^\/audit$/, "Audit", createAuditPage],
  [
    /^/,
    "Not found",
    () => ({ element: empty("There is no such page", h("a", { href: "#/inbox" }, "Go to the inbox")) }),
  ],
];

const createForbiddenPage = () => ({
  element: empty("Your roles don't include this page", h("a", { href: "#/inbox" }, "Go to the inbox")),
});

let frame = null;
let current = null;

function takeLinkedToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token === null) return false;
  history.replaceState(null, "", `${location.pathname}#/inbox`);
  const replaces = session.token && session.token !== token;
  if (replaces && !window.confirm("This link signs in with another token. End your present sign-in?")) return false;
  session.keep({ token });
  return true;
}

function leave() {
  current?.visit.abort();
  current = null;
  document.querySelector("dialog")?.close();
}

function route() {
  const [path, search] = location.hash.slice(1).split(/\?(.*)/s);
  const [pattern, section, createPage] = ROUTES.find(([each]) => each.test(path));
  const build = isSectionPermitted(section) ? createPage : createForbiddenPage;
  const id = path.match(pattern)[1];
  if (current?.build === build && current.page.select) {
    saveVisit();
    return current.page.select(id);
  }
  const first = !current;
  leave();
  const visit = new AbortController();
  beginVisit(visit.signal);
  const page = build({ id, query: new URLSearchParams(search), signal: visit.signal });
  current = { build, page, visit };
  frame.show(section, page.element, !first);
}

/** Removes the frame, and returns a signal that is aborted when another screen replaces this one. */
function beginFramelessVisit() {
  leave();
  frame = null;
  current = { visit: new AbortController() };
  return current.visit.signal;
}

function askToSignIn(problem) {
  const signal = beginFramelessVisit();
  document.title = "Sign in · Recibo";
  app.replaceChildren(signInPage(problem, enter, signal));
  app.querySelector("input").focus();
}

async function enter() {
  if (!session.token) return askToSignIn();
  const signal = beginFramelessVisit();
  const showOutage = (error) => app.replaceChildren(empty(error.message, "Trying again."));
  try {
    const caller = await loadWithRetry(signal, () => api.get("me"), showOutage);
    if (signal.aborted) return;
    session.caller = caller;
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 401) session.keep({});
    return askToSignIn(error.message);
  }
  leave();
  frame = shell(() => {
    sessionStorage.clear();
    askToSignIn();
  });
  app.replaceChildren(frame.element);
  route();
}

async function start() {
  installGestureGuard();
  takeLinkedToken();
  if (!JSON.rawJSON) {
    return app.append(empty("This browser is too old", "It can't keep large numbers exact. Update it, and come back."));
  }
  session.onRefused = (problem) => frame && askToSignIn(`${problem} Sign in again.`);
  addEventListener("click", followBackLink);
  addEventListener("hashchange", () => (takeLinkedToken() ? enter() : frame && route()));
  try {
    const tokens = await finishSignIn();
    if (tokens) session.keep(tokens);
  } catch (error) {
    return askToSignIn(error.message);
  }
  await enter();
}

start();
