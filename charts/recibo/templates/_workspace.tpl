{{- define "recibo.workspaceText" -}}
{{- .Values.workspace | default (.Files.Get "files/example-recibo.yaml") -}}
{{- end -}}

{{/* Returns JSON with the workspace's name, engines, sinks and outboxes, and its specialists and effects merged as `workers`. */}}
{{- define "recibo.workspace" -}}
{{- $file := include "recibo.workspaceText" . | fromYaml -}}
{{- if or $file.Error (not (hasKey $file "name")) -}}
  {{- fail (print "`workspace` must be the text of a recibo.yaml, with a `name`. Pass it with --set-file workspace=recibo.yaml. " ($file.Error | default "")) -}}
{{- end -}}
{{- with omit $file "name" "flows" "specialists" "effects" "engines" "budget" "schedules" "sinks" "outboxes" "fairness" "retention" "expose" "mcp" "interceptors" "policies" -}}
  {{- fail (printf "recibo.yaml: `%s` is an unknown field." (keys . | sortAlpha | first)) -}}
{{- end -}}
{{- range $section := list "specialists" "effects" "engines" "sinks" "outboxes" "mcp" -}}
  {{- $entries := get $file $section | default dict -}}
  {{- if not (kindIs "map" $entries) -}}
    {{- fail (printf "recibo.yaml: `%s` must be a mapping from names to entries." $section) -}}
  {{- end -}}
  {{- range $name, $entry := $entries -}}
    {{- if not (kindIs "map" $entry) -}}
      {{- fail (printf "recibo.yaml: %s.%s must be a mapping, as in {field: value}." $section $name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- $workers := dict -}}
{{- range $section := list "specialists" "effects" -}}
  {{- range $name, $entry := get $file $section | default dict -}}
    {{- if hasKey $workers $name -}}
      {{- fail (printf "recibo.yaml: '%s' is both a specialist and an effect; give them different names." $name) -}}
    {{- end -}}
    {{- $_ := set $workers $name (merge (dict "effect" (eq $section "effects") "concurrency" ($entry.concurrency | default 16)) (pick $entry "max_concurrency" "rate")) -}}
  {{- end -}}
{{- end -}}
{{- /* An MCP server with a tool that isn't read-only is an effect, whether or not `effects` lists it. */ -}}
{{- range $name, $server := $file.mcp | default dict -}}
  {{- range $server.tools -}}
    {{- if not (or (has . ($server.read_only | default list)) (hasKey $workers $name)) -}}
      {{- $_ := set $workers $name (dict "effect" true "concurrency" 16) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- /* Names are interpolated into NATS permissions, where a wildcard would extend a worker's access. */ -}}
{{- range $name := append (keys $workers) $file.name -}}
  {{- if or (not (kindIs "string" $name)) (has $name (list "true" "false")) -}}
    {{- fail (printf "recibo.yaml: Helm reads a name as the number or boolean %v. Quote it, or choose another name." $name) -}}
  {{- else if not (regexMatch "^[A-Za-z0-9_-]{1,63}$" $name) -}}
    {{- fail (printf "recibo.yaml: '%s' must be 1 to 63 letters, digits, '-' or '_'." $name) -}}
  {{- end -}}
{{- end -}}
{{- dict "name" $file.name "workers" $workers "engines" ($file.engines | default dict) "sinks" ($file.sinks | default dict) "outboxes" ($file.outboxes | default dict) | toJson -}}
{{- end -}}

{{/* Returns a JSON list with each Deployment's `component`, `role`, `args`, `port` and merged settings. */}}
{{- define "recibo.services" -}}
{{- $services := list -}}
{{- range $role := list "api" "orchestrator" "ledger" "gateway" -}}
  {{- $fixed := dict "component" $role "role" $role "args" (list "serve" $role) "port" (ternary 8410 8400 (eq $role "gateway")) -}}
  {{- $services = append $services (mergeOverwrite (deepCopy $.Values.defaults) (deepCopy (get $.Values $role)) $fixed) -}}
{{- end -}}
{{- range $name, $entry := (include "recibo.workspace" . | fromJson).workers -}}
  {{- $worker := dict -}}
  {{- $kindDefaults := ternary $.Values.effectDefaults dict $entry.effect -}}
  {{- range list $.Values.defaults $.Values.workerDefaults $kindDefaults (get $.Values.workers $name | default dict) $entry -}}
    {{- $worker = mergeOverwrite $worker (deepCopy .) -}}
  {{- end -}}
  {{- $fixed := dict "component" (print "worker-" $name) "role" "worker" "capability" $name "args" (list "serve" "worker" $name) "port" 8400 -}}
  {{- /* Without `shutdownGrace`, the worker derives the duration of its drain from its contract. */ -}}
  {{- with $worker.callTimeout }}{{ $_ := set $fixed "shutdownGrace" (add (ceil .) 5) }}{{ end -}}
  {{- $services = append $services (mergeOverwrite $worker $fixed) -}}
{{- end -}}
{{- toJson $services -}}
{{- end -}}

{{/* The next two templates return "true" or an empty string. */}}
{{- define "recibo.usesKeda" -}}
{{- $chosen := toString .Values.keda.enabled -}}
{{- if or (eq $chosen "true") (and (eq $chosen "auto") (.Capabilities.APIVersions.Has "keda.sh/v1alpha1")) }}true{{ end -}}
{{- end -}}

{{- define "recibo.usesPayments" -}}
{{- $chosen := toString .Values.payments.enabled -}}
{{- if or (eq $chosen "true") (and (eq $chosen "auto") (not .Values.workspace)) }}true{{ end -}}
{{- end -}}
