// Lists the schedules, and pauses or resumes one.
import { canOperate } from "../lib/access.js";
import { api } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { live } from "../lib/live.js";
import { confirm } from "../parts/dialog.js";
import {
  badge,
  button,
  code,
  empty,
  executionLink,
  heading,
  muted,
  problemBox,
  table,
  toast,
  when,
} from "../parts/widgets.js";

const COLUMNS = ["Schedule", "Flow", "Cron", "Next", "Last run", "Skipped"];

function confirmToggle({ name, paused }, refresh) {
  const [action, description] = paused
    ? ["Resume", "It fires at its next scheduled time. The firings of the pause are not repeated."]
    : ["Pause", "Its firings are dropped until it is resumed. Executions that have started continue."];
  confirm({
    title: `${action} ${name}?`,
    content: h("p", {}, description),
    action,
    async run() {
      await api.post(`schedules/${name}/${action.toLowerCase()}`);
      toast(`${action}d ${name}.`);
      await refresh();
    },
  });
}

function renderToggle(schedule, refresh) {
  const text = schedule.paused ? "Resume" : "Pause";
  return Object.assign(
    button(text, () => confirmToggle(schedule, refresh)),
    { ariaLabel: `${text} ${schedule.name}` },
  );
}

const renderCells = (schedule) => [
  [h("b", {}, schedule.name), " ", schedule.tenant && h("span", { class: "chip" }, schedule.tenant)],
  schedule.flow,
  [code(schedule.cron), " ", muted(schedule.timezone)],
  schedule.paused ? badge("waiting", "Paused") : schedule.next_at ? when(schedule.next_at) : "Never",
  schedule.last_execution_id && executionLink(schedule.last_execution_id),
  schedule.last_skipped_at && [`${count(schedule.skipped_count)}, last `, when(schedule.last_skipped_at)],
];

function renderSchedules(schedules, refresh) {
  if (!schedules.length) return empty("No schedules", "Declare them under schedules in recibo.yaml.");
  if (!schedules.some(canOperate)) return table(COLUMNS, schedules.map(renderCells));
  const rows = schedules.map((schedule) => [
    ...renderCells(schedule),
    canOperate(schedule) && renderToggle(schedule, refresh),
  ]);
  return table([...COLUMNS, "Action"], rows);
}

export function createSchedulesPage({ signal }) {
  const problem = problemBox();
  const results = h("div", { class: "card flush" });
  const show = ({ items }) => redraw(results, items, () => renderSchedules(items, refresh));
  const refresh = live({ signal, problem, load: () => api.get("schedules"), show, seconds: () => 3 });
  return { element: h("div", { class: "stack" }, heading("Schedules"), problem.element, results) };
}
