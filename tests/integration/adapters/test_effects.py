"""Effects that each kind of specialist requests, in the test kit. The conformance suite covers real servers."""

import itertools
import runpy
from decimal import Decimal
from typing import TypedDict

import agents
import pydantic_ai
import pytest
from agno.agent import Agent as AgnoAgent
from agno.team import Team
from agno.workflow import Parallel, Step, StepOutput, Workflow
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from pydantic import BaseModel

import recibo
from recibo import Approval, Capability, Effect, blocking, delegate, perform
from recibo.agents._tools import REUSED_NOTICE, format_reuse_notice
from recibo.testing import Mesh, Reply, ToolCall
from tests.support.adapters.helpers import build_reply_sequence
from tests.support.docs import DOCUMENTATION_PAGES, extract_code_files

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning:crewai.*", "error::pytest.PytestUnhandledThreadExceptionWarning"
)


class Payment(BaseModel):
    """Pay one invoice."""

    invoice: str
    amount: Decimal
    memo: str | None = None


class State(TypedDict, total=False):
    report: str


pay = Effect("pay", Payment, str, approval=Approval(roles=["finance"], threshold=("amount", 1000), editable=["amount"]))
payables = Capability("payables", str, str, attempts=2, backoff=0)
LARGE_PAYMENT = {"invoice": "INV-1", "amount": "1200.50"}
SMALL_PAYMENT = {"invoice": "INV-1", "amount": "12.50"}


async def delegate_payment(state):
    return {"report": await delegate(payables, "Pay INV-1.")}


GRAPH = StateGraph(State).add_node(delegate_payment).add_edge(START, "delegate_payment")


async def pay_async(invoice: str, amount: str) -> str:
    """Pay one invoice."""
    return await perform(pay, Payment(invoice=invoice, amount=amount))


def pay_sync(invoice: str, amount: str) -> str:
    """Pay one invoice."""
    return blocking(perform(pay, Payment(invoice=invoice, amount=amount)))


async def pay_with_invalid_key(invoice: str, amount: str) -> str:
    """Pay one invoice."""
    return await perform(pay, Payment(invoice=invoice, amount=amount), key="")


def serve_with_agno(runnable):
    return recibo.agno_specialist(payables, lambda ctx: runnable)


def build_agno_agent(function=None, **options):
    return AgnoAgent(name="clerk", tools=[function or recibo.agno_effect_tool(pay, **options)])


def import_crewai():
    """Import CrewAI with its telemetry disabled. A module-level import would run in every test process."""
    recibo.crewai_llm()
    import crewai.flow
    import crewai.tools

    return crewai


def build_crew(function=None, task_options=None, **options):
    crewai = import_crewai()
    tool = crewai.tools.tool("pay")(function) if function else recibo.crewai_effect_tool(pay, **options)
    agent = crewai.Agent(role="Clerk", goal="Pay invoices.", backstory="Careful.", tools=[tool])
    task = crewai.Task(description="{input}", expected_output="A report.", agent=agent, **task_options or {})
    return crewai.Crew(agents=[agent], tasks=[task])


def serve_with_crewai(runnable):
    return recibo.crewai_specialist(payables, lambda ctx: runnable)


def serve_with_pydantic_ai(function=None, **options):
    tool = pydantic_ai.Tool(function, name="pay") if function else recibo.pydantic_ai_effect_tool(pay, **options)
    return recibo.pydantic_ai_specialist(payables, lambda ctx: pydantic_ai.Agent(tools=[tool]))


def serve_with_openai_agents(function=None, **options):
    tool = agents.function_tool(function) if function else recibo.openai_agents_effect_tool(pay, **options)
    return recibo.openai_agents_specialist(payables, lambda ctx: agents.Agent("clerk", tools=[tool]))


def serve_with_graph(function=None, **options):
    def build_agent(ctx):
        model = ChatOpenAI(model=ctx.model.name, base_url=ctx.model.base_url, api_key=ctx.model.api_key, max_retries=0)
        return create_agent(model, [function or recibo.effect_tool(pay, **options)])

    return recibo.graph_specialist(payables, build_agent)


# Each function takes an ordinary tool, or else the options of the framework's effect tool.
FRAMEWORKS = {
    "agno": lambda function=None, **options: serve_with_agno(build_agno_agent(function, **options)),
    "crewai": lambda function=None, **options: serve_with_crewai(build_crew(function, **options)),
    "pydantic-ai": serve_with_pydantic_ai,
    "openai-agents": serve_with_openai_agents,
    "graph": serve_with_graph,
}


def build_payment_script(*argument_sets):
    """Return a script that calls the payment tool with each of `argument_sets` in turn, and reports the last result."""

    def script(request):
        if "delegate_task_to_member" in request.tools and not request.tool_results:
            return Reply(tool_calls=[ToolCall("delegate_task_to_member", {"member_id": "clerk", "task": "Pay."})])
        tool_names = [name for name in request.tools if name.startswith("pay")]
        if tool_names and (index := len(request.tool_results)) < len(argument_sets):
            return Reply(tool_calls=[ToolCall(tool_names[0], argument_sets[index], id=f"call_{index}")])
        return request.tool_results[-1]

    return script


@pytest.fixture
def payments():
    return []


@pytest.fixture
def create_mesh(provider, payments):
    def apply_payment(payment, ctx):
        payments.append(payment)
        return f"paid {payment.amount}"

    def create_mesh(specialist, *argument_sets):
        provider.script = build_payment_script(*argument_sets)
        return Mesh(flows={"pay": GRAPH}, handlers={payables: specialist.handle, pay: apply_payment}, provider=provider)

    return create_mesh


def build_agno_workflow(function):
    return Workflow(steps=[Parallel(Step(name="pay", executor=function))])


def run_agent_synchronously(step_input):
    return StepOutput(content=build_agno_agent().run("Pay.").content)


def pay_in_sync_step(step_input):
    return StepOutput(content=pay_sync(**LARGE_PAYMENT))


def pay_in_workflow_function(execution_input):
    return pay_sync(**LARGE_PAYMENT)


async def pay_in_async_step(step_input):
    return StepOutput(content=await pay_async(**LARGE_PAYMENT))


def build_crewai_flow(method):
    crewai = import_crewai()

    class PaymentFlow(crewai.Flow):
        pay_invoice = crewai.flow.start()(method)

    return PaymentFlow()


def build_flow_method(kind):
    """Return a flow method named `pay_invoice`. CrewAI identifies a method by its function's name."""

    def run_crew(flow):
        return build_crew().kickoff({"input": "Pay."}).raw

    def call_blocking(flow):
        return pay_sync(**LARGE_PAYMENT)

    async def call_async(flow):
        return await pay_async(**LARGE_PAYMENT)

    method = {"crew": run_crew, "sync": call_blocking, "async": call_async}[kind]
    method.__name__ = "pay_invoice"
    return method


SPECIALISTS = {
    **{
        f"{framework}-{function.__name__ if function else 'effect_tool'}": lambda serve=serve, function=function: serve(
            function
        )
        for (framework, serve), function in itertools.product(FRAMEWORKS.items(), (None, pay_sync, pay_async))
    },
    "agno-team": lambda: serve_with_agno(Team(members=[build_agno_agent()])),
    "agno-agent-step": lambda: serve_with_agno(Workflow(steps=[Step(name="pay", agent=build_agno_agent())])),
    "agno-sync-run": lambda: serve_with_agno(Workflow(steps=[run_agent_synchronously])),
    "agno-workflow-function": lambda: serve_with_agno(Workflow(steps=pay_in_workflow_function)),
    "agno-sync-step": lambda: serve_with_agno(build_agno_workflow(pay_in_sync_step)),
    "agno-async-step": lambda: serve_with_agno(build_agno_workflow(pay_in_async_step)),
    "crewai-async-task": lambda: serve_with_crewai(build_crew(task_options={"async_execution": True})),
    **{
        f"crewai-flow-{kind}": lambda kind=kind: serve_with_crewai(build_crewai_flow(build_flow_method(kind)))
        for kind in ("crew", "sync", "async")
    },
}


@pytest.mark.parametrize("name", SPECIALISTS)
def test_an_effect_waits_for_approval_and_repeats_no_model_request(create_mesh, provider, payments, name):
    with create_mesh(SPECIALISTS[name](), LARGE_PAYMENT) as mesh:
        run = mesh.start("pay", {})
        assert (len(run.questions), payments) == (1, [])
        mesh.advance("3d")
        mesh.approve(by="ana")
        assert "paid 1200.50" in run.output["report"]
        delegation, effect = run.calls
    assert payments == [Payment(**LARGE_PAYMENT)]
    assert len({str(request.body) for request in provider.requests}) == len(provider.requests)
    assert (effect.parent_call_id, effect.tool_call_id) == (delegation.id, "call_0" if provider.requests else None)


@pytest.mark.parametrize(
    ("framework", "function"),
    [*itertools.product(FRAMEWORKS, [None]), *itertools.product(sorted(FRAMEWORKS.keys() - {"graph"}), [pay_async])],
)
def test_a_rejection_reaches_the_model(create_mesh, payments, framework, function):
    with create_mesh(FRAMEWORKS[framework](function), LARGE_PAYMENT) as mesh:
        run = mesh.start("pay", {})
        mesh.reject(by="ana", comment="Wrong vendor.")
        assert "'pay' failed (rejected)" in run.output["report"]
        assert "Wrong vendor." in run.output["report"]
    assert payments == []


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_effect_tool_validates_arguments_and_reuses_the_result_of_a_duplicate(
    create_mesh, provider, payments, framework
):
    arguments = SMALL_PAYMENT | {"memo": "None"}
    specialist = FRAMEWORKS[framework](name="pay_invoice", description="Pays.")
    with create_mesh(specialist, arguments | {"currency": "EUR"}, arguments, arguments) as mesh:
        assert mesh.start("pay", {}).status == "completed"
    invalid_result, first_result, duplicate_result = provider.requests[-1].tool_results
    assert "Error: " in invalid_result and "currency" in invalid_result
    assert (first_result, duplicate_result) == ("paid 12.50", f"{REUSED_NOTICE}\n\npaid 12.50")
    assert payments == [Payment(**arguments)]
    (tool,) = (tool.get("function", tool) for tool in provider.requests[0].body["tools"])
    assert (tool["name"], tool["description"]) == ("pay_invoice", "Pays.")
    assert list(tool["parameters"]["properties"]) == ["invoice", "amount", "memo"]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_ordinary_tool_that_the_model_calls_twice_pays_once(create_mesh, payments, framework):
    with create_mesh(FRAMEWORKS[framework](pay_sync), SMALL_PAYMENT, SMALL_PAYMENT) as mesh:
        assert mesh.start("pay", {}).output["report"] == f"{format_reuse_notice('pay')}\n\npaid 12.50"
    assert len(payments) == 1


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("options", [{"function": pay_with_invalid_key}, {"key": lambda payment: ""}])
def test_a_usage_error_fails_the_call_and_never_reaches_the_model(create_mesh, provider, framework, options):
    with create_mesh(FRAMEWORKS[framework](**options), SMALL_PAYMENT) as mesh:
        assert "A business key must be a non-empty string" in mesh.start("pay", {}).error.message
    assert [request.tool_results for request in provider.requests] == [[]]


@pytest.mark.parametrize(("first", "second"), list(itertools.pairwise([*FRAMEWORKS, "agno"])))
def test_swapping_frameworks_while_an_approval_is_open_pays_once(create_mesh, payments, first, second):
    deployed = [FRAMEWORKS[first]()]

    @recibo.specialist(payables)
    async def handler(task, ctx):
        return await deployed[-1].handle(task, ctx)

    with create_mesh(handler, LARGE_PAYMENT) as mesh:
        run = mesh.start("pay", {})
        deployed.append(FRAMEWORKS[second]())
        mesh.approve(by="ana", edits={"amount": "1100"})
        assert "paid 1100" in run.output["report"]
        assert "An approver changed the input" in run.output["report"]
        assert [call.name for call in run.calls] == ["payables", "pay"]
    assert payments == [Payment(invoice="INV-1", amount=1100)]


def test_the_documented_agent_pays_and_archives(provider, tmp_path):
    source = extract_code_files(DOCUMENTATION_PAGES["docs/guides/frameworks.md"])["payables.py"]
    (file := tmp_path / "payables.py").write_text(source)
    module = runpy.run_path(str(file))
    provider.script = build_reply_sequence(
        Reply(tool_calls=[ToolCall("pay", {"invoice": "inv-1", "cents": 5})]),
        Reply(tool_calls=[ToolCall("archive_invoice", {"invoice": "inv-1"})]),
        "Done.",
    )
    handlers = {
        payables: module["handler"].handle,
        module["pay"]: lambda payment, ctx: "paid",
        module["archive"]: lambda invoice, ctx: True,
    }
    with Mesh(flows={"pay": GRAPH}, handlers=handlers, provider=provider) as mesh:
        run = mesh.start("pay", {})
        mesh.approve(by="ana")
        assert run.output["report"] == "Done."
        assert [call.tool_name for call in run.calls] == [None, "pay", "archive_invoice"]
