name: bench
flows:
  function: {graph: "function:review_and_charge"}
  standard: {graph: "benchmarks.mesh.flow:graph"}
specialists:
  review: {handler: "benchmarks.mesh.handlers:reviewer", concurrency: 64}
effects:
  charge: {handler: "benchmarks.mesh.handlers:charger", concurrency: 64}
