{{- /* (root, component, labels) */ -}}
{{- define "recibo.labelled" -}}
{{- mergeOverwrite (include "recibo.metadata" (initial .) | fromYaml) (dict "labels" (last .)) | toYaml -}}
{{- end -}}

{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "recibo.labelled" (list . "metrics" $monitoring.podMonitor.labels) | nindent 2 }}
spec:
  selector: {{- (include "recibo.peer" (list . (list "api" "orchestrator" "ledger" "gateway" "worker")) | fromYaml).podSelector | toYaml | nindent 4 }}
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: {{ quote $monitoring.podMonitor.interval }}}
{{- end }}
{{- if $monitoring.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "recibo.labelled" (list . "alerts" $monitoring.rules.labels) | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "recibo.labelled" (list . "dashboard" $monitoring.dashboard.labels) | nindent 2 }}
data: {{- dict "recibo.json" (.Files.Get "files/dashboard.json") | toYaml | nindent 2 }}
{{- end }}
