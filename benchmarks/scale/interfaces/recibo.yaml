name: bench
flows:
  standard: {graph: "benchmarks.mesh.flow:graph"}
  asking:
    graph: "benchmarks.scale.interfaces.flows:asking"
    draining: {0: "benchmarks.scale.interfaces.flows:asking"}
  refunding: {graph: "benchmarks.scale.interfaces.flows:refunding"}
  echoing: {graph: "benchmarks.scale.interfaces.flows:echoing"}
  failing: {graph: "benchmarks.scale.interfaces.flows:failing"}
  paying: {graph: "benchmarks.scale.interfaces.flows:paying"}
specialists:
  review: {handler: "benchmarks.mesh.handlers:reviewer"}
  pay: {handler: "benchmarks.scale.interfaces.flows:request_charge", effects: [charge]}
  draft: {handler: "benchmarks.scale.interfaces.flows:request_completion", engines: [echo]}
effects:
  charge: {handler: "benchmarks.mesh.handlers:charger"}
  refund: {handler: "benchmarks.scale.interfaces.flows:refunder"}
schedules:
  yearly: {flow: asking, cron: "0 0 1 1 *", input: {order: "Go on?"}}
expose: [standard, asking, echoing, refunding, paying, review]
outboxes:
  shop: {url_env: SHOP_DATABASE_URL}
engines:
  echo: {provider: openai-compatible, model: scripted, base_url: $provider_url}  # The benchmark substitutes the URL.
