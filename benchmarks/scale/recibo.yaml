name: bench
flows:
  standard: {graph: "benchmarks.mesh.flow:graph"}
  park: {graph: "benchmarks.scale.flows:park"}
  fan-out: {graph: "benchmarks.scale.flows:fan_out"}
  keyed: {graph: "benchmarks.scale.flows:keyed_fan_out"}
  steps: {graph: "benchmarks.scale.flows:steps"}
  slow: {graph: "benchmarks.scale.flows:slow"}
  brief: {graph: "benchmarks.scale.flows:brief"}
  asking: {graph: "benchmarks.scale.interfaces.flows:asking"}
  refunding: {graph: "benchmarks.scale.interfaces.flows:refunding"}
specialists:
  review: {handler: "benchmarks.mesh.handlers:reviewer", concurrency: 64}
  slow-call: {handler: "benchmarks.scale.flows:handle_slow_call", concurrency: 10000}
  fast-call: {handler: "benchmarks.scale.flows:handle_fast_call"}
effects:
  refund: {handler: "benchmarks.scale.interfaces.flows:refunder"}
  charge: {handler: "benchmarks.mesh.handlers:charger", concurrency: 64}
