{{- /* (root, roles): a peer that matches this release's pods with these roles, or all its pods if `roles` is empty. */ -}}
{{- define "recibo.peer" -}}
podSelector:
  matchLabels: {{- include "recibo.releaseLabels" (first .) | nindent 4 }}
  {{- with last . }}
  matchExpressions: [{key: recibo/role, operator: In, values: {{ toJson . }}}]
  {{- end }}
{{- end -}}

{{- if .Values.networkPolicy.enabled }}
{{- $callers := dict
  "gateway" (list "orchestrator" "worker")
  "postgres" (list "api" "orchestrator" "ledger" "gateway" "migrate")
  "nats" (list "api" "orchestrator" "ledger" "worker")
  "redis" (list "gateway")
  "jaeger" (list "api" "orchestrator" "ledger" "gateway" "worker")
  "payments" (list "worker")
}}
{{- $pods := include "recibo.services" . | fromJsonArray }}
{{- range $name, $server := include "recibo.servers" . | fromYaml }}
{{- /* Jaeger's UI has no authentication, so it is reachable only through a port-forward. */}}
{{- $pods = append $pods (dict "component" $name "role" $name "port" (last $server.ports).port "server" true) }}
{{- end }}
{{- range $pods }}
{{- $peers := ternary list $.Values.networkPolicy.metricsFrom (hasKey . "server") }}
{{- if or (eq .role "api") (hasKey $callers .role) }}
{{- $peers = append $peers (include "recibo.peer" (list $ (get $callers .role)) | fromYaml) }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "recibo.metadata" (list $ .component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "recibo.selector" (list $ .component) | nindent 6 }}
  policyTypes: [Ingress{{ if .restrictEgress }}, Egress{{ end }}]
  {{- /* A rule with no peers would allow all traffic. */}}
  {{- if $peers }}
  ingress:
    - ports: [{port: {{ .port }}}]
      {{- if ne .role "api" }}
      from: {{- toYaml $peers | nindent 8 }}
      {{- else if $.Values.networkPolicy.apiFrom }}
      from: {{- concat $peers $.Values.networkPolicy.apiFrom | toYaml | nindent 8 }}
      {{- end }}
  {{- end }}
  {{- if .restrictEgress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to:
        - {{- include "recibo.peer" (list $ list) | nindent 10 }}
    {{- with .egress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
