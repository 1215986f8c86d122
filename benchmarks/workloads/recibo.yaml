name: bench
flows:
  standard: {graph: "benchmarks.mesh.flow:graph"}
  subgraph: {graph: "benchmarks.workloads.subgraph:graph"}
  fan-out: {graph: "benchmarks.scale.flows:fan_out"}
  chat: {graph: "benchmarks.scale.chat.agent:graph"}
specialists:
  review: {handler: "benchmarks.mesh.handlers:reviewer", concurrency: 64}
effects:
  charge: {handler: "benchmarks.mesh.handlers:charger", concurrency: 64}
