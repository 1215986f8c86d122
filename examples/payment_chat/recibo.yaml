name: payment-chat
flows:
  assistant: {graph: "./payment_agent.py:graph"}
effects:
  send_payment: {handler: "payment_handler:record_payment"}
# The page doesn't need this line. It serves the flow over AG-UI, A2A and MCP too.
expose: [assistant]
