name: bench
flows:
  standard: {graph: "benchmarks.memory.flow:graph"}
specialists:
  convert: {handler: "benchmarks.memory.flow:convert_document", concurrency: 64}
