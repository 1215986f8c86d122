"""Runs the merchant review on a temporary mesh, and kills its orchestrator during the execution."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import httpx
import typer
import yaml
from rich.text import Text

from recibo._internal.extras import require_extra
from recibo.client import Client
from recibo_cli.api_client.queries import list_calls, list_open_questions
from recibo_cli.commands.init import copy_example
from recibo_cli.dev_server.mesh import DevMesh
from recibo_cli.dev_server.runtime.child_process import ChildProcess
from recibo_cli.dev_server.runtime.state_files import WORKSPACE_FILE
from recibo_cli.parsing.documents import read_document
from recibo_cli.rendering.next_steps import NextStep, build_question_step, print_next_step
from recibo_cli.rendering.receipts import print_receipts
from recibo_cli.rendering.text import TerminalConsole, render_text
from recibo_cli.rendering.timeline import TimelinePrinter
from recibo_contracts.errors import ReciboError, SetupError
from recibo_contracts.http import Execution, Question
from recibo_platform.config.workspace_loader import load_workspace

FLOW_NAME = "merchant-review"
SPECIALIST_NAME = "risk-review"
HANDLERS_BY_FRAMEWORK = {"agno": "analyst:review", "crewai": "crew:review"}
MODEL_ERROR_CATEGORIES = ("invalid_output", "model_unavailable", "timeout")
MISSING_ENGINE_TEMPLATE = """`--specialist {framework}` needs a model. Add this to {file}:

  name: demo
  engines:
    main: {{provider: openai, model: gpt-5-mini}}   # and set OPENAI_API_KEY

or, for a server of your own such as Ollama:

    main: {{provider: openai-compatible, model: qwen3, base_url: "http://127.0.0.1:11434/v1"}}"""


def run_demo(*, auto_approve: bool, specialist: str = "rules") -> None:
    console = TerminalConsole()
    interactive = sys.stdin.isatty() and sys.stdout.isatty()
    with ExitStack() as exit_stack:
        workspace_directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="recibo-demo-")))
        copy_example(workspace_directory)
        if specialist in HANDLERS_BY_FRAMEWORK:
            engine = configure_framework(workspace_directory, specialist, Path(WORKSPACE_FILE))
            console.print(render_text(f"The review is by {specialist}, on {engine}", "bold"))
        console.print(render_text("Starting PostgreSQL, NATS, Redis, Jaeger, the mesh and a payments service", "bold"))
        payments_url = exit_stack.enter_context(run_payments_service(workspace_directory))
        review_log = workspace_directory / "reviews.log"
        mesh = exit_stack.enter_context(
            DevMesh(workspace_directory, env={"PAYMENTS_PORT": str(payments_url.port), "REVIEW_LOG": str(review_log)})
        )
        client = exit_stack.enter_context(Client(mesh.status.api_url, mesh.status.token))

        execution = run_review_with_crash(console, mesh, client, should_prompt=interactive and not auto_approve)
        calls = list_calls(client, execution.execution_id)
        print_receipts(console, calls)
        if execution.status != "completed":
            reason = execution.error.message if execution.error else execution.status
            raise ReciboError(f"The demo's execution did not complete: {reason}")
        # Each model error adds one attempt. The orchestrator crash must not add any.
        expected_runs = 1 + sum(attempt.category in MODEL_ERROR_CATEGORIES for attempt in calls[0].history)
        verify_counts(
            console,
            review_log,
            payments_url,
            expected_runs=expected_runs,
            is_held=execution.output["decision"] == "held",
        )

        console.print_heading("The trace, in Jaeger")
        console.print_command(execution.trace_url or execution.trace_id)
        if interactive:
            with suppress(EOFError, KeyboardInterrupt):
                input("\nPress Enter to stop everything, Jaeger too. ")
        else:
            console.print_indented(
                render_text("The link expires when the demo exits. In a terminal, the demo waits for Enter.", "dim")
            )


def configure_framework(workspace_directory: Path, framework: str, user_workspace_file: Path) -> str:
    """Configure the example in `workspace_directory` with the specialist of `framework`.

    The engines and the budget are copied from `user_workspace_file`. Return a description of the engine.
    """
    require_extra(framework, f"`--specialist {framework}`")
    user_workspace = load_workspace(user_workspace_file) if user_workspace_file.exists() else None
    engine_names = user_workspace and (
        user_workspace.list_allowed_engines(SPECIALIST_NAME)
        if SPECIALIST_NAME in user_workspace.specialists
        else list(user_workspace.engines)
    )
    if not user_workspace or not engine_names:
        raise SetupError(MISSING_ENGINE_TEMPLATE.format(framework=framework, file=WORKSPACE_FILE))
    engine = user_workspace.engines[engine_names[0]]
    if engine.api_key_variable and not os.environ.get(engine.api_key_variable):
        raise SetupError(f"The engine '{engine_names[0]}' needs a key. Set {engine.api_key_variable}.")

    workspace = yaml.safe_load((workspace_directory / WORKSPACE_FILE).read_text())
    workspace["specialists"][SPECIALIST_NAME] |= {"handler": HANDLERS_BY_FRAMEWORK[framework], "engines": engine_names}
    workspace |= user_workspace.model_dump(mode="json", include={"engines"}, exclude_defaults=True)
    if budget := user_workspace.get_budget(FLOW_NAME):
        workspace["budget"] = budget.model_dump(mode="json", exclude_none=True)
    (workspace_directory / WORKSPACE_FILE).write_text(yaml.safe_dump(workspace))
    return f"the engine '{engine_names[0]}' ({engine.model})"


@contextmanager
def run_payments_service(workspace_directory: Path, port: int = 0) -> Iterator[httpx.URL]:
    """Run the example's payments service, by default on a free port."""
    env = os.environ | {"PAYMENTS_PORT": str(port), "PAYMENTS_STORE": str(workspace_directory / "payments.sqlite3")}
    reader, writer = os.pipe()
    with os.fdopen(reader) as output, (workspace_directory / "payments.log").open("w+b") as log:
        with os.fdopen(writer, "wb") as pipe:
            service = ChildProcess(
                [sys.executable, "payments_service.py"], stdout=pipe, stderr=log, cwd=workspace_directory, env=env
            )
        try:
            if not (startup_line := output.readline()):
                log.seek(0)
                raise SetupError(f"The payments service didn't start: {log.read().decode(errors='replace').strip()}")
            yield httpx.URL(startup_line.split()[-1])
        finally:
            service.kill()


def fetch_payment_counts(payments_url: httpx.URL) -> dict[str, int]:
    counts: dict[str, int] = httpx.get(payments_url.join("/count"), trust_env=False).json()
    return counts


def run_review_with_crash(console: TerminalConsole, mesh: DevMesh, client: Client, *, should_prompt: bool) -> Execution:
    execution_id = client.start(FLOW_NAME, read_document(str(mesh.workspace_directory / "risky.json"))).execution_id
    console.print_heading(f"Reviewing a risky merchant, in execution {execution_id}")
    timeline = TimelinePrinter(console)
    for event in client.events(execution_id):
        timeline.print_event(event)
        if event.type == "call.completed" and event.detail["name"] == SPECIALIST_NAME:
            pid = mesh.status.get_pid("orchestrator")
            mesh.kill_process("orchestrator")
            title = f"The specialist has answered. Killed the orchestrator (pid {pid}) with SIGKILL"
            print_next_step(
                console,
                NextStep(title, ("A new one takes over within seconds, and resumes from the ledger.",), style="red"),
            )
            console.print()
        elif event.type == "question.opened":
            (question,) = list_open_questions(client, execution_id)
            (client.approve if prompt_for_approval(console, question, should_prompt=should_prompt) else client.reject)(
                question.id
            )
            console.print()
        elif event.type in ("execution.needs_attention", "call.in_doubt"):
            break
    return client.execution(execution_id)


def prompt_for_approval(console: TerminalConsole, question: Question, *, should_prompt: bool) -> bool:
    print_next_step(console, replace(build_question_step(question), commands=()))
    if should_prompt:
        return typer.confirm("  Approve the hold?", default=True)
    console.print_indented("Approve the hold? Yes (--yes, or no terminal to ask in)")
    return True


def verify_counts(
    console: TerminalConsole, review_log: Path, payments_url: httpx.URL, *, expected_runs: int, is_held: bool
) -> None:
    """Print the counts that the specialist and the payments service recorded, and raise if one is unexpected.

    Requests are counted as well as holds, because the service's idempotency would hide a duplicate request.
    """
    counts = fetch_payment_counts(payments_url)
    rows = {
        "Specialist runs": (len(review_log.read_text().splitlines()), expected_runs),
        "Payments service holds": (counts["holds"], int(is_held)),
        "Payments service requests": (counts["requests"], int(is_held)),
    }
    console.print_heading("Counts recorded outside Recibo")
    for name, (actual, expected) in rows.items():
        console.print_indented(
            Text.assemble(f"{name}: ", (str(actual), "bold green" if actual == expected else "bold red"))
        )
    if any(actual != expected for actual, expected in rows.values()):
        raise ReciboError("A count is wrong: work was repeated or lost. Please report this, with the output above.")
