name: bench
flows:
  chat: {graph: "benchmarks.scale.chat.agent:graph"}
