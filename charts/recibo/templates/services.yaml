{{- /* (root, service): the fields that the chart adds to a service's pod. */ -}}
{{- define "recibo.servicePod" -}}
{{- $root := first . -}}
{{- $service := last . -}}
{{- $drain := ternary 5 0 (has $service.role (list "api" "gateway")) -}}
env: {{- include "recibo.env" . | nindent 2 }}
annotations:
  checksum/workspace: {{ include "recibo.workspaceText" $root | sha256sum | quote }}
  {{- if $root.Values.monitoring.annotations }}
  prometheus.io/scrape: "true"
  prometheus.io/port: {{ quote $service.port }}
  prometheus.io/path: /metrics
  {{- end }}
volumes:
  - {name: workspace, configMap: {name: {{ include "recibo.name" (list $root "workspace") }}}}
# The mount replaces the image's recibo.yaml, because modules are imported from that file's directory.
volumeMounts:
  - {name: workspace, mountPath: /workspace/recibo.yaml, subPath: recibo.yaml, readOnly: true}
spec:
  # The chart can't read a worker's contract, so it allows a day. A worker exits as soon as its calls have ended.
  terminationGracePeriodSeconds: {{ add $drain ($service.shutdownGrace | default 86405) 10 }}
  topologySpreadConstraints:
    {{- range $service.spreadOver }}
    - topologyKey: {{ quote . }}
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "recibo.selector" (list $root $service.component) | nindent 10 }}
    {{- end }}
container:
  ports: [{name: http, containerPort: {{ $service.port }}}]
  startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 150}
  readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 5, timeoutSeconds: 3}
  # A handler can block the event loop for the duration of its call, and killing an effect's worker puts the call in
  # doubt.
  livenessProbe:
    httpGet: {path: /healthz, port: http}
    periodSeconds: 10
    timeoutSeconds: 5
    failureThreshold: {{ add 3 (div ($service.shutdownGrace | default 60) 10) }}
    {{- if not $service.shutdownGrace }}
    # A worker restarts itself when its loop hangs. This limit is for a handler that never releases the GIL.
    terminationGracePeriodSeconds: 600
    {{- end }}
  {{- if $drain }}
  # Requests continue to arrive until every node has removed the pod from the Service's endpoints.
  lifecycle: {preStop: {sleep: {seconds: {{ $drain }}}}}
  {{- end }}
{{- end -}}

apiVersion: v1
kind: ConfigMap
metadata: {{- include "recibo.metadata" (list . "workspace") | nindent 2 }}
data: {{- dict "recibo.yaml" (include "recibo.workspaceText" .) | toYaml | nindent 2 }}

{{- range include "recibo.services" . | fromJsonArray }}
{{- $id := list $ .component }}
{{- if and (eq .role "api") $.Values.auth.handlers.enabled }}
{{- $_ := set . "sidecars" (append (.sidecars | default list) (include "recibo.authSidecar" (list $ .) | fromYaml)) }}
{{- $_ := set . "volumes" (append (.volumes | default list) (dict "name" "auth-tmp" "emptyDir" dict)) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "recibo.metadata" $id | nindent 2 }}
spec:
  {{- if not .autoscaling.enabled }}
  replicas: {{ int .replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {{- include "recibo.selector" $id | nindent 6 }}
  template:
    {{- include "recibo.pod" (dict "root" $ "pod" . "own" (include "recibo.servicePod" (list $ .) | fromYaml)) | nindent 4 }}
{{- if .maxUnavailable }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "recibo.metadata" $id | nindent 2 }}
spec:
  maxUnavailable: {{ .maxUnavailable }}
  # Pods are unready while a server is unavailable, and they must not block the node drain that would restore it.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "recibo.selector" $id | nindent 6 }}
{{- end }}
{{- if has .role (list "api" "gateway") }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "recibo.metadata" $id | nindent 2 }}
  {{- with dig "service" "annotations" dict . }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ dig "service" "type" "ClusterIP" . }}
  selector: {{- include "recibo.selector" $id | nindent 4 }}
  ports: [{name: http, port: {{ .port }}, targetPort: http}]
{{- end }}
{{- end }}
