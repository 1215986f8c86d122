# The workspace. Each process imports only its own entry.
name: merchant-review
flows:
  merchant-review: {graph: "flow:graph"}
specialists:
  # With an engine, the handler can also be "analyst:review" (Agno) or "crew:review" (CrewAI).
  risk-review: {handler: "reviewer:review", concurrency: 16}
effects:
  hold-payouts: {handler: "payments:hold"}
# engines:
#   main: {provider: openai, model: gpt-5-mini}
