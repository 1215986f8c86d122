{{/*
(root, service): the API's sidecar that runs the `auth` handlers of langgraph.json. It is a separate container, so it
has none of the API's variables. It listens on loopback, so users' credentials don't cross the cluster's network.
*/}}
{{- define "recibo.authSidecar" -}}
{{- $root := first . -}}
{{- $api := last . -}}
{{- $handlers := $root.Values.auth.handlers -}}
{{- $trusted := $root.Values.trustedCertificates.existingSecret -}}
{{- $env := dict "HOME" "/tmp" -}}
{{- if $trusted }}{{ $_ := set $env "SSL_CERT_FILE" "/etc/recibo/trusted/ca.crt" }}{{ end -}}
{{- range $name, $value := $handlers.env -}}
  {{- if and (hasPrefix "RECIBO_" (upper $name)) (not (hasPrefix "RECIBO_LOG_" (upper $name))) -}}
    {{- fail (printf "auth.handlers.env sets %s. The handlers may have none of Recibo's settings except RECIBO_LOG_*." $name) -}}
  {{- end -}}
  {{- $_ := set $env $name $value -}}
{{- end -}}
{{- if not $root.Values.encryption.existingSecret -}}
  {{- fail "auth.handlers.enabled needs encryption.existingSecret, because a user's fields are stored with each execution." -}}
{{- end -}}
name: auth
image: {{ $handlers.image | default $api.image | quote }}
imagePullPolicy: {{ $api.imagePullPolicy }}
{{- with $api.command }}
command: {{ toJson . }}
{{- end }}
args: [serve, auth, --host, 127.0.0.1, --port, "8420"]
env: {{- include "recibo.envList" $env | nindent 2 }}
{{- with $handlers.envFrom }}
envFrom: {{ toJson . }}
{{- end }}
resources: {{ toJson $handlers.resources }}
terminationMessagePolicy: FallbackToLogsOnError
# A handler can block the event loop. The kubelet's own HTTP probe can't reach loopback.
livenessProbe:
  exec: {command: [python, -S, -c, "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8420/healthz')"]}
  initialDelaySeconds: 60
  periodSeconds: 20
  timeoutSeconds: 10
volumeMounts:
  - {name: auth-tmp, mountPath: /tmp}
  - {name: workspace, mountPath: /workspace/recibo.yaml, subPath: recibo.yaml, readOnly: true}
  {{- if $trusted }}
  - {name: trusted, mountPath: /etc/recibo/trusted, readOnly: true}
  {{- end }}
{{- end -}}
