name: crashes
flows:
  order: {graph: "benchmarks.crashes.recibo_flow:process_order"}
specialists:
  prepare: {handler: "benchmarks.crashes.recibo_flow:handle_prepare", concurrency: 64}
  confirm: {handler: "benchmarks.crashes.recibo_flow:handle_confirm", concurrency: 64}
effects:
  pay: {handler: "benchmarks.crashes.recibo_flow:handle_pay", concurrency: 64}
