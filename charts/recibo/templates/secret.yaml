{{- if not .Values.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "recibo.secretName" .)).data | default dict }}
{{- $keys := list "postgres" "redis" }}
{{- range $user, $_ := include "recibo.natsUsers" . | fromJson }}
{{- $keys = append $keys (print "nats-" $user) }}
{{- end }}
{{- range $name, $_ := include "recibo.tokenRoles" . | fromYaml }}
{{- $keys = append $keys (print $name "-token") }}
{{- end -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "recibo.metadata" (list . "secrets") | nindent 2 }}
  annotations:
    # PostgreSQL's volume remains after an uninstall, and its database accepts only this password.
    helm.sh/resource-policy: keep
data:
  audit-keys: {{ get $kept "audit-keys" | default (randBytes 32 | b64enc) | quote }}
  {{- range $keys }}
  {{- /* NATS would read a password that starts with a digit as a number. */}}
  {{- $secret := get $kept . | b64dec | default (print (randAlpha 1) (randAlphaNum 42)) }}
  {{ . }}: {{ b64enc $secret | quote }}
  {{- if has . (list "admin-token" "viewer-token") }}
  {{ . }}-sha256: {{ sha256sum $secret | b64enc | quote }}
  {{- end }}
  {{- end }}
{{- end }}
