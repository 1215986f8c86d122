name: deliberation
engines:
  main: {provider: openai, model: gpt-5-mini}
flows:
  decide:
    deliberation:
      topic: Should the company go ahead with this proposal?
      participants: [researcher, finance, counsel]
      leader: counsel
      max_rounds: 2
    budget: {tokens: 400000}
specialists:
  # With `contract`, the orchestrator imports neither framework.
  researcher: {handler: "researcher:take_turn", contract: "members:researcher"}
  finance: {handler: "finance:take_turn", contract: "members:finance"}
  counsel:
    agent:
      role: Legal counsel
      goal: Keep the company within the law and its contracts
      timeout: 3m
