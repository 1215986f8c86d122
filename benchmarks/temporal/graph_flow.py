from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from temporalio.langgraph import graph

    from benchmarks.standard import Order, Receipt
    from benchmarks.temporal.graph_plugin import GRAPH_NAME


@workflow.defn
class GraphFlow:
    @workflow.run
    async def run(self, order: Order) -> Receipt:
        output = await graph(GRAPH_NAME).compile().ainvoke({"order": order})
        return Receipt.model_validate(output["receipt"])
