name: bench
flows:
  function: {graph: "function:review_and_capture"}
specialists:
  review: {handler: "benchmarks.mesh.handlers:reviewer", concurrency: 64}
effects:
  capture: {handler: "benchmarks.mesh.handlers:capturer", concurrency: 64}
