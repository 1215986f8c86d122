{{/* At most 36 characters, which leaves room for a StatefulSet's and a Job's suffixes. */}}
{{- define "recibo.fullname" -}}
{{- $name := .Values.fullnameOverride | default (ternary .Release.Name (print .Release.Name "-recibo") (contains "recibo" .Release.Name)) -}}
{{- include "recibo.slug" (list $name 36) -}}
{{- end -}}

{{/* (text, length): a DNS label. Modified text gets its hash as a suffix, so that two names never collide. */}}
{{- define "recibo.slug" -}}
{{- $text := first . -}}
{{- if and (regexMatch "^[a-z]([a-z0-9-]*[a-z0-9])?$" $text) (le (len $text) (last .)) -}}
{{- $text -}}
{{- else -}}
{{- $plain := regexReplaceAll "^[^a-z]+" (regexReplaceAll "[^a-z0-9]+" (lower $text) "-") "" | default "recibo" -}}
{{- $plain | trunc (int (sub (last .) 7)) | trimSuffix "-" }}-{{ sha256sum $text | trunc 6 -}}
{{- end -}}
{{- end -}}

{{/* (root, component): an object's name, of at most 54 characters because KEDA adds the prefix "keda-hpa-". */}}
{{- define "recibo.name" -}}
{{- include "recibo.slug" (list (print (include "recibo.fullname" (first .)) "-" (last .)) 54) -}}
{{- end -}}

{{- define "recibo.secretName" -}}
{{- .Values.existingSecret | default (include "recibo.name" (list . "secrets")) -}}
{{- end -}}

{{- define "recibo.releaseLabels" -}}
app.kubernetes.io/name: recibo
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* (root, component) */}}
{{- define "recibo.selector" -}}
{{ include "recibo.releaseLabels" (first .) }}
app.kubernetes.io/component: {{ include "recibo.slug" (list (last .) 63) }}
{{- end -}}

{{/* (root, component): an object's name, namespace and labels. More labels may follow it. */}}
{{- define "recibo.metadata" -}}
{{- $root := first . -}}
name: {{ include "recibo.name" . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "recibo.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end -}}

{{- define "recibo.apiUrl" -}}
http://{{ include "recibo.name" (list . "api") }}.{{ .Release.Namespace }}.svc:8400
{{- end -}}
