name: refund-dispute
flows:
  dispute: {graph: "dispute:graph"}
effects:
  reserve: {handler: "bank:reserve_funds"}
  release: {handler: "bank:release_funds"}
  refund: {handler: "bank:pay_refund"}
sinks:
  back-office:
    webhook: "http://127.0.0.1:8472/webhook"
    secret_env: WEBHOOK_SECRET
    events: [question.opened, question.answered, execution.completed, execution.failed, execution.cancelled, execution.undone]
