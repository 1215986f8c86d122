name: cli-tests
flows:
  echo: {graph: "flows:echo"}
  steps: {graph: "flows:steps"}
specialists:
  shout: {handler: "handlers:shout_text"}
effects:
  send: {handler: "handlers:send_text"}
