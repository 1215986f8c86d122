# Values for external servers, existing Secrets and TLS. docs/operations/deploy.md lists the keys of each Secret.
defaults:
  env: {RECIBO_CONNECT_TIMEOUT: 30s}
  resources:
    requests: {cpu: 250m, memory: 256Mi}

workerDefaults:
  autoscaling: {enabled: true, minReplicas: 1}

# A second replica takes an effect's calls while the first is stalled, draining or restarting.
effectDefaults:
  replicas: 2
  autoscaling: {minReplicas: 2}

# The URLs enable TLS: postgresql://...?sslmode=verify-full, tls://... and rediss://...
postgres: {enabled: false, existingSecret: recibo-postgres}
nats: {enabled: false, existingSecret: recibo-nats}
redis: {enabled: false, existingSecret: recibo-redis}
trustedCertificates: {existingSecret: recibo-trusted}
encryption: {existingSecret: recibo-encryption}

# Set tracing.endpoint to your collector.
jaeger: {enabled: false}

# Set auth.oidc or auth.tokens. Without one of them, no caller can start a flow.
auth: {adminToken: false}

# Set ingress.host, and ingress.enabled=true.
ingress: {tlsSecret: recibo-tls}
