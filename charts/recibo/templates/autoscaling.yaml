{{- $keda := include "recibo.usesKeda" . }}
{{- $authenticates := false }}
{{- range include "recibo.services" . | fromJsonArray }}
{{- $id := list $ .component }}
{{- if and .autoscaling.enabled $keda (eq .role "worker") }}
{{- $authenticates = true }}
{{- $most := int .autoscaling.maxReplicas }}
{{- if .max_concurrency }}
{{- /* Replicas beyond the number that reaches `max_concurrency` would be idle. */}}
{{- $most = divf .max_concurrency .concurrency | ceil | min $most | max .autoscaling.minReplicas }}
{{- end }}
{{- $targets := dict "load" (int .concurrency) }}
{{- if .rate }}
{{- /* Any number of rate-limited calls needs only one worker. KEDA adds workers when the slots are nearly full. */}}
{{- $targets = dict "load" 1000000000 "running" (mulf .concurrency 0.75) }}
{{- end }}
{{- $capability := .capability }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "recibo.metadata" $id | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ include "recibo.name" $id }}}
  minReplicaCount: {{ int .autoscaling.minReplicas }}
  maxReplicaCount: {{ $most }}
  pollingInterval: {{ int $.Values.keda.pollingInterval }}
  cooldownPeriod: {{ int $.Values.keda.cooldownPeriod }}
  # A new worker must run long enough to register its contract.
  initialCooldownPeriod: {{ int $.Values.keda.cooldownPeriod }}
  triggers:
    # The NATS queue depth is the wrong metric: a worker acks a call when it claims it, long before it ends, and
    # most of a backlog waits in PostgreSQL.
    {{- range $field, $target := $targets }}
    - type: metrics-api
      metricType: AverageValue
      metadata:
        url: {{ include "recibo.apiUrl" $ }}/v1/capabilities/{{ $capability }}
        valueLocation: {{ $field }}
        targetValue: {{ quote $target }}
        authMode: bearer
      authenticationRef: {name: {{ include "recibo.name" (list $ "scaler") }}}
    {{- end }}
{{- else if .autoscaling.enabled }}
{{- if not (dig "resources" "requests" "cpu" "" .) }}
{{- fail (printf "%s scales on CPU, so it needs resources.requests.cpu." .component) }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "recibo.metadata" $id | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "recibo.name" $id }}}
  minReplicas: {{ max 1 .autoscaling.minReplicas }}
  maxReplicas: {{ int .autoscaling.maxReplicas }}
  metrics:
    - type: ContainerResource
      containerResource:
        name: cpu
        container: {{ .role }}
        target: {type: Utilization, averageUtilization: {{ int .autoscaling.targetCPUUtilization }}}
{{- end }}
{{- end }}
{{- if $authenticates }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: {{- include "recibo.metadata" (list . "scaler") | nindent 2 }}
spec:
  secretTargetRef:
    - {parameter: token, name: {{ include "recibo.secretName" . }}, key: viewer-token}
{{- end }}
