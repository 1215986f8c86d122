// The console's sections, in the order of the navigation bar.
import { canView, canViewWorkspace } from "./access.js";
import { session } from "./api.js";

const ACCESS_CHECKS = {
  Inbox: () => true,
  Executions: () => session.reads,
  Conversations: () => session.reads,
  Effects: () => session.reads,
  Schedules: canView,
  Capabilities: () => session.readsWorkspace,
  Cost: canView,
  Audit: canViewWorkspace,
};

export const isSectionPermitted = (name) => ACCESS_CHECKS[name]?.() ?? true;

export const listPermittedSections = () => Object.keys(ACCESS_CHECKS).filter(isSectionPermitted);
