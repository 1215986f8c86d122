# A separate workspace, so that its five workers don't add to the memory and idle CPU of the other scenarios.
name: bench
flows:
  deliberation:
    deliberation: {topic: Anything, participants: [ana, bo, cy, dee, eli]}
specialists:
  ana: {handler: "benchmarks.scale.flows:ana"}
  bo: {handler: "benchmarks.scale.flows:bo"}
  cy: {handler: "benchmarks.scale.flows:cy"}
  dee: {handler: "benchmarks.scale.flows:dee"}
  eli: {handler: "benchmarks.scale.flows:eli"}
