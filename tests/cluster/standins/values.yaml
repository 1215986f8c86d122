# The private node's substitutes for the official images. All other values are the chart's defaults.
postgres:
  image: localhost/standin/postgres:test
nats:
  image: localhost/standin/nats:test
redis:
  image: localhost/standin/redis:test
  command: [valkey-server]
jaeger:
  image: localhost/standin/jaeger:test
  args: ["--collector.zipkin.host-port=:9411"]
tracing:
  # This Jaeger is too old for OTLP.
  protocol: zipkin
