# The contents of recibo.yaml: `--set-file workspace=recibo.yaml`. If empty, the chart runs the merchant review example.
workspace: ""

# The prefix of every object's name. The default is the release name, plus "-recibo" unless it contains "recibo".
fullnameOverride: ""
imagePullSecrets: []

# Default values for every Recibo pod. Each service and each worker can override any of them: mappings are merged, and
# lists are replaced.
defaults:
  image: recibo:0.2.0
  imagePullPolicy: IfNotPresent
  # Overrides the image's entrypoint, `recibo`.
  command: []
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 1Gi}
  # NAME: text, or NAME: {secretKeyRef: {name: ..., key: ...}}. Workers also get these variables, so give secrets
  # to one service or worker, in its own `env` or `envFrom`.
  env:
    # On a first install, the servers start concurrently with the services, which would otherwise exit and back off.
    RECIBO_CONNECT_TIMEOUT: 120s
  volumes: []
  volumeMounts: []
  sidecars: []
  # No pod gets a token for the Kubernetes API. Set a service account to use a cloud's workload identity.
  serviceAccountName: ""
  podAnnotations: {}
  podLabels: {}
  podSecurityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
  securityContext: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # Replicas are spread across these node labels on a best-effort basis.
  spreadOver: [kubernetes.io/hostname, topology.kubernetes.io/zone]
  # The number of replicas that a node drain may evict at once. With 0, no PodDisruptionBudget is created.
  maxUnavailable: 1
  # With `restrictEgress`, a pod reaches only DNS, this release, and what the NetworkPolicy rules in `egress` allow.
  restrictEgress: false
  egress: []
  autoscaling:
    # Replaces `replicas`. Services scale on CPU, and `keda` selects the metric for workers.
    enabled: false
    # Only KEDA scales to 0. An HPA keeps at least one replica.
    minReplicas: 0
    maxReplicas: 10
    targetCPUUtilization: 80

api:
  # The time in seconds that a terminating pod has to finish its work.
  shutdownGrace: 25
  service: {type: ClusterIP, annotations: {}}
orchestrator:
  shutdownGrace: 25
  # The sinks' `secret_env` and `webhook_env`, such as [{secretRef: {name: sink-keys}}]. With `restrictEgress`, allow
  # the webhooks in `egress` too.
  envFrom: []
ledger:
  shutdownGrace: 25
gateway:
  # Long enough for an engine's default timeout.
  shutdownGrace: 125
  # The providers' keys, such as [{secretRef: {name: model-keys}}].
  envFrom: []

# Values for every specialist and effect. They override `defaults`.
workerDefaults:
  replicas: 1
  # A terminating worker drains for its contract's `timeout`. To replace that time, set `callTimeout` in seconds.

# Values for every effect. They override `workerDefaults`.
effectDefaults: {}

# Values for one worker, by its name in recibo.yaml. They override the sections above:
#   risk-review:
#     image: shop/reviewer:7
#     envFrom: [{secretRef: {name: search-api}}]
#     autoscaling: {enabled: true, maxReplicas: 20}
workers: {}

keda:
  # true: workers scale on their waiting and running calls. false: on CPU. auto: true if the cluster has KEDA.
  enabled: auto
  pollingInterval: 5
  # The idle time in seconds before a worker scales to zero.
  cooldownPeriod: 300

auth:
  # A generated token with every role.
  adminToken: true
  # Entries from `recibo token`: {name, sha256, roles}, and optionally tenant.
  tokens: []
  # Each key sets the RECIBO_OIDC_ variable of the same name.
  oidc:
    issuer: ""
    audience: ""
    jwksUrl: ""
    rolesClaim: ""
    identityClaim: ""
    displayNameClaim: ""
    tenantClaim: ""
    globalTenant: ""
    clientId: ""
    scope: ""
  # Runs the `auth` of the image's langgraph.json in a sidecar of the API, with only these variables.
  handlers:
    enabled: false
    # The default is the API's image.
    image: ""
    env: {}
    envFrom: []
    resources:
      requests: {cpu: 50m, memory: 128Mi}
      limits: {memory: 512Mi}

# An existing Secret that replaces the generated one. Use it with tools that render without a cluster, which can't
# preserve generated values.
existingSecret: ""

# A Secret that holds RECIBO_ENCRYPTION_KEYS.
encryption: {existingSecret: "", key: keys}

# The audit log. Without a Secret that holds RECIBO_AUDIT_KEYS, the chart generates a key.
audit: {enabled: true, existingSecret: "", key: keys}

# A Secret with the CA certificates for external servers. It replaces the image's bundle, so include the public roots.
trustedCertificates: {existingSecret: "", key: ca.crt}

# Runs `recibo migrate`. It accepts the keys of `defaults` that apply to a Job.
migration:
  enabled: true

ingress:
  enabled: false
  className: ""
  annotations: {}
  host: ""
  # /metrics and the probes are unauthenticated, so the ingress doesn't route to them.
  paths: [/v1, /assistants, /threads, /runs, /store, /info, /ok]
  # Also route to the console's page and static files, which contain no data.
  console: true
  # The Secret with the host's certificate. Leave it empty only if TLS terminates in front of the ingress.
  tlsSecret: ""

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may reach the API, in addition to this release. Include KEDA and the ingress controller. An
  # empty list allows all sources.
  apiFrom: []
  # NetworkPolicy peers that may reach every service's port, to scrape /metrics.
  metricsFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}

monitoring:
  # prometheus.io/* annotations on the pods.
  annotations: true
  # Resources for the Prometheus operator, which selects them by their labels.
  podMonitor: {enabled: false, interval: 30s, labels: {}}
  rules: {enabled: false, labels: {}}
  # A ConfigMap for Grafana's sidecar.
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}

tracing:
  # otlp (over HTTP) or zipkin.
  protocol: otlp
  # The URL of an external collector. The default is the bundled Jaeger, if it is enabled.
  endpoint: ""
  # The URL template for a link to a trace. It contains {trace_id}.
  traceUrl: ""
  # Whether spans contain prompts, responses, and tool arguments and results.
  captureContent: false

# The bundled servers have one replica and no TLS. Each also takes `command`, `args`, `env`, and the keys of `defaults`
# for volumes, scheduling and security. To use your own, set `enabled: false` and name a Secret with its URL.
postgres:
  enabled: true
  existingSecret: ""
  key: url
  # The official PostgreSQL image with pgvector, which the Store's semantic index needs.
  image: pgvector/pgvector:pg18-trixie
  args: [-c, max_connections=300]
  podSecurityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  # Without persistence, deleting the pod deletes every execution and receipt.
  persistence: {enabled: true, size: 10Gi, storageClass: "", existingClaim: ""}

nats:
  enabled: true
  # The Secret has one URL for each NATS user, under the keys api, orchestrator, ledger and worker-NAME.
  existingSecret: ""
  image: nats:2.11-alpine
  command: [nats-server]
  args: [--config, /etc/nats/nats.conf]
  podSecurityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  # The queues are in memory. Recibo republishes any lost message from PostgreSQL.
  # The high-water marks that detect a restored database are on disk. With `persistMarks`, the chart creates a claim for
  # them, unless `persistence.enabled` provides a volume or the bundled PostgreSQL has none. That claim uses
  # `persistence.size`, and `persistence.storageClass` or else the storage class of the bundled PostgreSQL.
  persistMarks: true
  persistence: {enabled: false, size: 2Gi, storageClass: "", existingClaim: ""}

redis:
  # Without Redis, each gateway replica enforces rate limits independently.
  enabled: true
  existingSecret: ""
  key: url
  image: redis:8-alpine
  command: [redis-server]
  args: [--requirepass, $(REDIS_PASSWORD), --save, "", --maxmemory, 128mb, --maxmemory-policy, allkeys-lru]
  podSecurityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}

jaeger:
  # Jaeger stores traces in memory.
  enabled: true
  image: jaegertracing/jaeger:2.10.0
  env: {JAEGER_LISTEN_HOST: 0.0.0.0}
  podSecurityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
  resources:
    requests: {cpu: 10m, memory: 128Mi}
    limits: {memory: 1Gi}

# The fake payments provider that the example's effect calls. It runs from the workspace's image.
payments:
  # auto: when `workspace` is empty.
  enabled: auto
  command: [python3, payments_service.py]
  persistence: {enabled: false, size: 1Gi, storageClass: "", existingClaim: ""}
