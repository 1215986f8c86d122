// Predicts the API's access decisions, so that the console offers only what the caller may use.
import { session } from "./api.js";

const VIEWER_ROLES = ["viewer", "auditor", "operator"];

export const canView = () => session.hasAny(VIEWER_ROLES);

export const canViewWorkspace = () =>
  !session.caller.tenant && session.caller.roles.some((role) => role === "*" || VIEWER_ROLES.includes(role));

/** `record` is an execution or a schedule. A grant for a flow includes that flow's descendants. */
export function canOperate({ flow, ancestor_flows: ancestorFlows = [] }) {
  const grants = ["*", "operator", ...[flow, ...ancestorFlows].map((name) => `operator:${name}`)];
  return session.caller.roles.some((role) => grants.includes(role));
}
