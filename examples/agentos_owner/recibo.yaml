name: support
specialists:
  triage: {handler: "triage:handler"}
