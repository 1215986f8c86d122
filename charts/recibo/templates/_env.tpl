{{/* (root, key): an environment variable source that refers to `key` in the release's Secret. */}}
{{- define "recibo.secret" -}}
{secretKeyRef: {name: {{ include "recibo.secretName" (first .) }}, key: {{ last . }}}}
{{- end -}}

{{/* (root, pod): the environment of a service or the migration, as a mapping, with only the secrets that it needs. */}}
{{- define "recibo.env" -}}
{{- $root := first . -}}
{{- $pod := last . -}}
{{- $values := $root.Values -}}
{{- if ne $pod.role "worker" }}
{{- if $values.postgres.enabled }}
POSTGRES_PASSWORD: {{ include "recibo.secret" (list $root "postgres") }}
RECIBO_POSTGRES_URL: postgresql://recibo:$(POSTGRES_PASSWORD)@{{ include "recibo.name" (list $root "postgres") }}:5432/recibo
{{- else }}
RECIBO_POSTGRES_URL: {secretKeyRef: {name: {{ quote $values.postgres.existingSecret }}, key: {{ quote $values.postgres.key }}}}
{{- end }}
{{- with $values.encryption.existingSecret }}
RECIBO_ENCRYPTION_KEYS: {secretKeyRef: {name: {{ quote . }}, key: {{ quote $values.encryption.key }}}}
{{- end }}
{{- end }}

{{- if has $pod.role (list "api" "ledger") }}
{{- if not $values.audit.enabled }}
RECIBO_AUDIT_KEYS: none
{{- else if $values.audit.existingSecret }}
RECIBO_AUDIT_KEYS: {secretKeyRef: {name: {{ quote $values.audit.existingSecret }}, key: {{ quote $values.audit.key }}}}
{{- else }}
RECIBO_AUDIT_KEYS: {{ include "recibo.secret" (list $root "audit-keys") }}
{{- end }}
{{- end }}

{{- if not (has $pod.role (list "gateway" "migrate")) }}
{{- if $values.nats.enabled }}
NATS_PASSWORD: {{ include "recibo.secret" (list $root (print "nats-" $pod.component)) }}
RECIBO_NATS_URL: nats://{{ $pod.component }}:$(NATS_PASSWORD)@{{ include "recibo.name" (list $root "nats") }}:4222
{{- else }}
RECIBO_NATS_URL: {secretKeyRef: {name: {{ quote $values.nats.existingSecret }}, key: {{ $pod.component }}}}
{{- end }}
{{- end }}

{{- if $values.trustedCertificates.existingSecret }}
{{- range list "SSL_CERT_FILE" "PGSSLROOTCERT" "OTEL_EXPORTER_OTLP_CERTIFICATE" }}
{{ . }}: /etc/recibo/trusted/ca.crt
{{- end }}
{{- end }}

{{- if ne $pod.role "migrate" }}
RECIBO_HOST: 0.0.0.0
RECIBO_PORT: {{ $pod.port }}
{{- if dig "resources" "limits" "memory" "" $pod }}
RECIBO_MEMORY_LIMIT: {resourceFieldRef: {resource: limits.memory}}
{{- end }}
{{- with $pod.shutdownGrace }}
RECIBO_SHUTDOWN_GRACE: {{ int . }}
{{- end }}
{{- $zipkin := eq $values.tracing.protocol "zipkin" }}
{{- $jaeger := printf "http://%s:%s" (include "recibo.name" (list $root "jaeger")) (ternary "9411/api/v2/spans" "4318" $zipkin) }}
{{- with $values.tracing.endpoint | default (ternary $jaeger "" $values.jaeger.enabled) }}
OTEL_EXPORTER_{{ upper $values.tracing.protocol }}_ENDPOINT: {{ quote . }}
{{- end }}
{{- if and $values.tracing.captureContent (has $pod.role (list "gateway" "orchestrator" "worker")) }}
OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT: span_only
{{- end }}
{{- end }}

{{- if has $pod.role (list "orchestrator" "worker") }}
RECIBO_GATEWAY_URL: http://{{ include "recibo.name" (list $root "gateway") }}:8410
{{- end }}

{{- if and (eq $pod.role "orchestrator") $values.ingress.enabled }}
RECIBO_PUBLIC_URL: {{ print "https://" $values.ingress.host | quote }}
{{- end }}

{{- if eq $pod.role "worker" }}
{{- if and $pod.effect (include "recibo.usesPayments" $root) }}
PAYMENTS_HOST: {{ include "recibo.name" (list $root "payments") }}
{{- end }}

{{- else if eq $pod.role "gateway" }}
{{- if $values.redis.enabled }}
REDIS_PASSWORD: {{ include "recibo.secret" (list $root "redis") }}
RECIBO_REDIS_URL: redis://:$(REDIS_PASSWORD)@{{ include "recibo.name" (list $root "redis") }}:6379/0
{{- else if $values.redis.existingSecret }}
RECIBO_REDIS_URL: {secretKeyRef: {name: {{ quote $values.redis.existingSecret }}, key: {{ quote $values.redis.key }}}}
{{- end }}

{{- else if eq $pod.role "api" }}
{{- if $values.ingress.enabled }}
RECIBO_PUBLIC_URL: {{ print "https://" $values.ingress.host | quote }}
{{- else }}
RECIBO_PUBLIC_URL: http://{{ include "recibo.name" (list $root "api") }}.{{ $root.Release.Namespace }}.svc:{{ $pod.port }}
{{- end }}
{{- if $values.auth.handlers.enabled }}
RECIBO_AUTH_URL: http://127.0.0.1:8420
{{- end }}
{{- $tokens := $values.auth.tokens }}
{{- range $name, $role := include "recibo.tokenRoles" $root | fromYaml }}
{{ upper $name }}_SHA256: {{ include "recibo.secret" (list $root (print $name "-token-sha256")) }}
{{- $tokens = append $tokens (dict "name" $name "sha256" (printf "$(%s_SHA256)" (upper $name)) "roles" (list $role)) }}
{{- end }}
RECIBO_API_TOKENS: {{ toJson $tokens | quote }}
{{- $oidc := $values.auth.oidc }}
{{- range $name, $value := dict "OIDC_ISSUER" $oidc.issuer "OIDC_AUDIENCE" $oidc.audience "OIDC_CLIENT_ID" $oidc.clientId "OIDC_SCOPE" $oidc.scope "OIDC_JWKS_URL" $oidc.jwksUrl "OIDC_ROLES_CLAIM" $oidc.rolesClaim "OIDC_IDENTITY_CLAIM" $oidc.identityClaim "OIDC_DISPLAY_NAME_CLAIM" $oidc.displayNameClaim "OIDC_TENANT_CLAIM" $oidc.tenantClaim "OIDC_GLOBAL_TENANT" $oidc.globalTenant "TRACE_URL" $values.tracing.traceUrl }}
{{- if $value }}
RECIBO_{{ $name }}: {{ quote $value }}
{{- end }}
{{- end }}
{{- end }}
{{- end -}}

{{/* The generated API tokens. KEDA and `helm test` use the viewer token. */}}
{{- define "recibo.tokenRoles" -}}
viewer: viewer
{{- if .Values.auth.adminToken }}
admin: "*"
{{- end }}
{{- end -}}

{{/* Converts a mapping to an `env` list. `valueFrom` entries are first, because $(NAME) expands only earlier entries. */}}
{{- define "recibo.envList" -}}
{{- $sourced := list -}}
{{- $plain := list -}}
{{- range $name, $value := . -}}
  {{- if kindIs "map" $value -}}
    {{- $sourced = append $sourced (dict "name" $name "valueFrom" $value) -}}
  {{- else if not (kindIs "invalid" $value) -}}
    {{- /* toString would write a million as 1e+06. */ -}}
    {{- $plain = append $plain (dict "name" $name "value" (ternary $value (toJson $value) (kindIs "string" $value))) -}}
  {{- end -}}
{{- end -}}
{{- concat $sourced $plain | toYaml -}}
{{- end -}}
