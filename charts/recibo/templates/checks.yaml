{{- /* Cross-field validation, which values.schema.json can't express. This template renders nothing. */ -}}
{{- $workspace := include "recibo.workspace" . | fromJson -}}

{{- range $name, $_ := .Values.workers -}}
  {{- if not (hasKey $workspace.workers $name) -}}
    {{- $hint := ternary " `workspace` is empty, so that is the example: add --set-file workspace=recibo.yaml." "" (empty $.Values.workspace) -}}
    {{- fail (printf "workers.%s is not a specialist or effect of the workspace, which has: %s.%s" $name (keys $workspace.workers | sortAlpha | join ", " | default "none") $hint) -}}
  {{- end -}}
{{- end -}}

{{- range $name := list "postgres" "nats" "redis" -}}
  {{- $server := get $.Values $name -}}
  {{- if and $server.enabled $server.existingSecret -}}
    {{- fail (printf "%[1]s.existingSecret refers to an external server, so set %[1]s.enabled=false." $name) -}}
  {{- else if not (or $server.enabled $server.existingSecret (eq $name "redis")) -}}
    {{- fail (printf "%[1]s.enabled is false, so set %[1]s.existingSecret to a Secret with the external server's URL." $name) -}}
  {{- end -}}
{{- end -}}

{{- with .Values.auth.oidc -}}
  {{- if and (or .issuer .audience .jwksUrl .rolesClaim) (not (and .issuer .audience)) -}}
    {{- fail "OIDC needs both auth.oidc.issuer and auth.oidc.audience." -}}
  {{- end -}}
{{- end -}}

{{- $private := list "RECIBO_POSTGRES_URL" "RECIBO_REDIS_URL" "RECIBO_ENCRYPTION_KEYS" "RECIBO_AUDIT_KEYS" "RECIBO_API_TOKENS" -}}
{{- /* For each service, the variables that only that service may have, and the engine, sink or outbox that reads each one. */ -}}
{{- $owned := dict "gateway" dict "orchestrator" dict "api" dict -}}
{{- range $name, $engine := $workspace.engines -}}
  {{- with $engine.api_key_env | default (ternary "" (print (upper $engine.provider) "_API_KEY") (eq $engine.provider "openai-compatible")) -}}
    {{- $_ := set $owned.gateway . (printf "The engine '%s' takes its key" $name) -}}
  {{- end -}}
{{- end -}}
{{- range $name, $sink := $workspace.sinks -}}
  {{- range $what, $variable := dict "key" $sink.secret_env "URL" $sink.webhook_env -}}
    {{- with $variable -}}
      {{- $_ := set $owned.orchestrator (toString .) (printf "The sink '%s' takes its %s" $name $what) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range $name, $outbox := $workspace.outboxes -}}
  {{- with $outbox.url_env -}}
    {{- $_ := set $owned.api (toString .) (printf "The outbox '%s' takes its database's URL" $name) -}}
  {{- end -}}
{{- end -}}

{{- range $service := include "recibo.services" . | fromJsonArray -}}
  {{- if and .autoscaling.enabled (gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas)) -}}
    {{- fail (printf "%s: autoscaling.minReplicas is above autoscaling.maxReplicas." .component) -}}
  {{- end -}}
  {{- if and .autoscaling.enabled (dig "workers" (.capability | default "") "replicas" nil $.Values.AsMap) -}}
    {{- fail (printf "workers.%[1]s.replicas has no effect while it autoscales. Set workers.%[1]s.autoscaling.enabled=false." .capability) -}}
  {{- end -}}
  {{- if and .restrictEgress (not $.Values.networkPolicy.enabled) -}}
    {{- fail (printf "%s: restrictEgress needs networkPolicy.enabled=true." .component) -}}
  {{- end -}}
  {{- range $name, $_ := .env -}}
    {{- if has $name (list "RECIBO_PORT" "RECIBO_SHUTDOWN_GRACE") -}}
      {{- fail (printf "%s: the pod's probes and grace period depend on %s, so `env` can't set it. To change the grace period, set shutdownGrace, or a worker's callTimeout." $service.component $name) -}}
    {{- else if and (eq $service.role "worker") (or (has (upper $name) $private) (hasKey $owned.gateway $name) (hasKey $owned.orchestrator $name) (hasKey $owned.api $name)) -}}
      {{- fail (printf "%s would get %s, which no worker may hold. Set it only in the `env` of the service that needs it." $service.component $name) -}}
    {{- end -}}
  {{- end -}}
  {{- range $owner, $variables := $owned -}}
    {{- $own := get $.Values $owner -}}
    {{- $others := $own.envFrom | default list -}}
    {{- range $service.envFrom }}{{ $others = without $others . }}{{ end -}}
    {{- range $variable, $user := $variables -}}
      {{- if and (eq $service.role $owner) (not $service.envFrom) (not (hasKey ($service.env | default dict) $variable)) -}}
        {{- fail (printf "%s from %s. Put that in a Secret, and set %s.envFrom[0].secretRef.name." $user $variable $owner) -}}
      {{- end -}}
      {{- /* The chart can't read a Secret, but a pod that has all the owner's `envFrom` sources has all its variables. */ -}}
      {{- if and (eq $service.role "worker") $own.envFrom (not $others) (not (hasKey ($own.env | default dict) $variable)) -}}
        {{- fail (printf "%s would get %s, which no worker may hold, because its `envFrom` has all of %s.envFrom. Give that variable a separate Secret." $service.component $variable $owner) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- if and (eq .role "orchestrator") $owned.orchestrator .restrictEgress (not .egress) -}}
    {{- fail "With restrictEgress, the orchestrator can't reach the sinks' webhooks. Allow them in orchestrator.egress." -}}
  {{- end -}}
  {{- if and (eq .role "api") $owned.api .restrictEgress (not .egress) -}}
    {{- fail "With restrictEgress, the API can't reach the outboxes' databases. Allow them in api.egress." -}}
  {{- end -}}
{{- end -}}
