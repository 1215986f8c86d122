name: bench
flows:
  standard: {graph: "benchmarks.mesh.flow:graph"}
specialists:
  review: {handler: "benchmarks.scaling.slow:reviewer", concurrency: 4}
effects:
  charge: {handler: "benchmarks.mesh.handlers:charger", concurrency: 64}
