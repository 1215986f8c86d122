{{- if .Values.migration.enabled }}
{{- $fixed := dict "component" "migrate" "role" "migrate" "args" (list "migrate") }}
{{- $pod := mergeOverwrite (deepCopy .Values.defaults) (deepCopy .Values.migration) $fixed }}
{{- $own := dict "env" (include "recibo.env" (list . $pod) | fromYaml) "spec" (dict "restartPolicy" "Never") }}
{{- $template := include "recibo.pod" (dict "root" . "pod" $pod "own" $own) }}
{{- $metadata := include "recibo.metadata" (list . "migrate") | fromYaml }}
{{- if .Values.postgres.enabled }}
{{- /* A hook would wait for a database that is installed after it. A Job is immutable, so a new spec needs a new Job. */}}
{{- $_ := set $metadata "name" (print $metadata.name "-" (sha256sum $template | trunc 8)) }}
{{- else }}
{{- /* As a hook, a failed migration stops the upgrade before any pod is replaced. */}}
{{- $_ := set $metadata "annotations" (dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded") }}
{{- end -}}
apiVersion: batch/v1
kind: Job
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  backoffLimit: {{ ternary 6 1 .Values.postgres.enabled }}
  template: {{- $template | nindent 4 }}
{{- end }}
