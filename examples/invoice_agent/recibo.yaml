name: invoice-agent
specialists:
  # The ledger refuses any effect that this entry doesn't list.
  payables: {handler: "payables:handler", effects: [pay]}
flows:
  invoices: {graph: "invoices:graph"}
effects:
  pay: {handler: "treasury:send_payment"}
engines:
  main: {provider: openai, model: gpt-5-mini}
