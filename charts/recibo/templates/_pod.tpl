{{/*
The `metadata` and `spec` of every pod in the chart. It takes a mapping:
  root      the chart's context
  pod       the merged values, with `component` and `role`
  own       what the chart adds: env, annotations, volumes, volumeMounts, and more fields for `container` and `spec`
*/}}
{{- define "recibo.pod" -}}
{{- $root := .root -}}
{{- $pod := .pod -}}
{{- $own := .own -}}
{{- $volumes := concat (list (dict "name" "tmp" "emptyDir" dict)) ($own.volumes | default list) ($pod.volumes | default list) -}}
{{- $mounts := concat (list (dict "name" "tmp" "mountPath" "/tmp")) ($own.volumeMounts | default list) ($pod.volumeMounts | default list) -}}
{{- $env := merge (dict "HOME" "/tmp") ($own.env | default dict) -}}
{{- range $name, $value := $pod.env }}{{ $_ := set $env $name $value }}{{ end -}}
{{- if hasKey ($own.env | default dict) "SSL_CERT_FILE" -}}
  {{- $trusted := $root.Values.trustedCertificates -}}
  {{- $volumes = append $volumes (dict "name" "trusted" "secret" (dict "secretName" $trusted.existingSecret "items" (list (dict "key" $trusted.key "path" "ca.crt")))) -}}
  {{- $mounts = append $mounts (dict "name" "trusted" "mountPath" "/etc/recibo/trusted" "readOnly" true) -}}
{{- end -}}
{{- $confined := dict "readOnlyRootFilesystem" true "allowPrivilegeEscalation" false "capabilities" (dict "drop" (list "ALL")) -}}
metadata:
  labels:
    {{- $labels := include "recibo.selector" (list $root $pod.component) | fromYaml }}
    {{- merge $labels (dict "recibo/role" $pod.role) ($pod.podLabels | default dict) | toYaml | nindent 4 }}
  {{- with merge dict ($pod.podAnnotations | default dict) ($own.annotations | default dict) }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  # A Service named "recibo" would otherwise set RECIBO_PORT.
  enableServiceLinks: false
  automountServiceAccountToken: false
  securityContext:
    {{- $unprivileged := dict "runAsNonRoot" true "fsGroupChangePolicy" "OnRootMismatch" "seccompProfile" (dict "type" "RuntimeDefault") }}
    {{- mergeOverwrite $unprivileged ($pod.podSecurityContext | default dict) | toYaml | nindent 4 }}
  {{- $placement := pick $pod "serviceAccountName" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- range $field, $value := merge $placement (pick $root.Values "imagePullSecrets") ($own.spec | default dict) }}
  {{- if $value }}
  {{- dict $field $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- with $pod.sidecars }}
  # Sidecars are restartable init containers, so they keep running until a terminating worker finishes its calls.
  initContainers:
    {{- range . }}
    - {{- mergeOverwrite (dict "restartPolicy" "Always" "securityContext" (deepCopy $confined)) . | toYaml | nindent 6 }}
    {{- end }}
  {{- end }}
  containers:
    - name: {{ $pod.role }}
      {{- range $field, $value := merge (pick $pod "image" "imagePullPolicy" "command" "args" "envFrom" "resources") ($own.container | default dict) }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext: {{- mergeOverwrite $confined ($pod.securityContext | default dict) | toYaml | nindent 8 }}
      env: {{- include "recibo.envList" $env | nindent 8 }}
      volumeMounts: {{- toYaml $mounts | nindent 8 }}
  volumes: {{- toYaml $volumes | nindent 4 }}
{{- end -}}
