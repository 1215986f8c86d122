name: agent-server
flows:
  chat: {graph: "benchmarks.agent_server.graph:graph"}
