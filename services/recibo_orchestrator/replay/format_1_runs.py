"""The subgraph and `@task` runs of a step that began in format 1, which stored neither their order nor their target."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from recibo_platform.database import queries


class Format1Runs:
    def __init__(self, rows: Iterable[queries.orchestrator.StepRunRow] = ()) -> None:
        """Index `rows`, which `list_step_runs` returned."""
        self._subgraph_nodes: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._task_numbers: dict[str, int] = {}
        for row in rows:
            if row.task_id:  # The path ends with the number and LangGraph's mark of a `@task`.
                self._task_numbers[row.task_id] = int(row.path.split(", ")[-2])
            else:
                task_namespace, _, number = row.path.rpartition("|")
                if number.isdecimal():
                    self._subgraph_nodes[task_namespace][int(number)].update(row.nodes)

    def find_subgraph_numbers(self, task_namespace: str, nodes: Collection[str]) -> set[int]:
        """Return the numbers of the runs under `task_namespace` that a subgraph with `nodes` can have made."""
        runs = self._subgraph_nodes.get(task_namespace, {})
        return {
            number
            for number, run_nodes in runs.items()
            if all(node in nodes or node.startswith("__") for node in run_nodes)
        }

    def find_task_numbers(self, compute_task_id: Callable[[int], str]) -> set[int]:
        """Return the numbers of the finished runs of one `@task`, whose id for a number is `compute_task_id`."""
        return {number for task_id, number in self._task_numbers.items() if compute_task_id(number) == task_id}
