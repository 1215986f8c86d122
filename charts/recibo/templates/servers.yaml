{{- /* The fields that the chart adds to each bundled server's pod. The readiness probe uses the first port. */ -}}
{{- define "recibo.servers" -}}
{{- if .Values.postgres.enabled }}
postgres:
  ports: [{name: postgres, port: 5432}]
  env:
    POSTGRES_USER: recibo
    POSTGRES_DB: recibo
    POSTGRES_PASSWORD: {{ include "recibo.secret" (list . "postgres") }}
    # A volume's root directory is owned by root and can contain lost+found, and initdb rejects both.
    PGDATA: /data/postgres
  volumes: [{name: socket, emptyDir: {}}]
  volumeMounts: [{name: socket, mountPath: /var/run/postgresql}]
{{- end }}
{{- if .Values.nats.enabled }}
nats:
  ports: [{name: nats, port: 4222}]
  probe: {httpGet: {path: /healthz, port: 8222}}
  env:
    {{- range $user, $entry := include "recibo.natsUsers" . | fromJson }}
    {{ $entry.variable }}: {{ include "recibo.secret" (list $ (print "nats-" $user)) }}
    {{- end }}
  annotations:
    checksum/users: {{ include "recibo.natsAuthorization" . | sha256sum | quote }}
  volumes: [{name: config, configMap: {name: {{ include "recibo.name" (list . "nats") }}}}]
  volumeMounts: [{name: config, mountPath: /etc/nats, readOnly: true}]
{{- end }}
{{- if .Values.redis.enabled }}
redis:
  ports: [{name: redis, port: 6379}]
  env:
    REDIS_PASSWORD: {{ include "recibo.secret" (list . "redis") }}
{{- end }}
{{- if .Values.jaeger.enabled }}
jaeger:
  ports:
    - {name: ui, port: 16686}
    - {name: {{ .Values.tracing.protocol }}, port: {{ ternary 9411 4318 (eq .Values.tracing.protocol "zipkin") }}}
{{- end }}
{{- if include "recibo.usesPayments" . }}
payments:
  ports: [{name: payments, port: 8471}]
  env: {PAYMENTS_HOST: 0.0.0.0, PAYMENTS_STORE: /data/payments.sqlite3}
  base: {{ pick .Values.defaults "image" "imagePullPolicy" "podSecurityContext" "securityContext" | toJson }}
{{- end }}
{{- end -}}

{{- range $name, $own := include "recibo.servers" . | fromYaml }}
{{- $id := list $ $name }}
{{- $pod := mergeOverwrite ($own.base | default dict) (deepCopy (get $.Values $name)) (dict "component" $name "role" $name) }}
{{- $disk := $pod.persistence | default dict }}
{{- $postgres := $.Values.postgres }}
{{- if and $pod.persistMarks (not $disk.enabled) (or (not $postgres.enabled) $postgres.persistence.enabled) }}
{{- /* An upgrade can't add a claim template to an existing StatefulSet, so this claim is a separate object. */}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "recibo.metadata" $id | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ quote $disk.size }}}}
  {{- with $disk.storageClass | default $postgres.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- $disk = dict "enabled" true "existingClaim" (include "recibo.name" $id) }}
{{- end }}
{{- $probe := $own.probe | default (dict "tcpSocket" (pick (first $own.ports) "port")) }}
{{- $ports := list }}
{{- range $own.ports }}{{ $ports = append $ports (dict "name" .name "containerPort" .port) }}{{ end }}
{{- $_ := set $own "container" (dict "ports" $ports "readinessProbe" (merge (dict "periodSeconds" 3 "timeoutSeconds" 3) $probe)) }}
{{- $_ = set $own "volumeMounts" (append ($own.volumeMounts | default list) (dict "name" "data" "mountPath" "/data")) }}
{{- if not $disk.enabled }}
{{- $_ = set $own "volumes" (append ($own.volumes | default list) (dict "name" "data" "emptyDir" dict)) }}
{{- else if $disk.existingClaim }}
{{- $_ = set $own "volumes" (append ($own.volumes | default list) (dict "name" "data" "persistentVolumeClaim" (dict "claimName" $disk.existingClaim))) }}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "recibo.metadata" $id | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "recibo.name" $id }}
  # Under the default policy, a pod that never became ready would block the upgrade that fixes it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "recibo.selector" $id | nindent 6 }}
  template: {{- include "recibo.pod" (dict "root" $ "pod" $pod "own" $own) | nindent 4 }}
  {{- if and $disk.enabled (not $disk.existingClaim) }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote $disk.size }}}}
        {{- with $disk.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "recibo.metadata" $id | nindent 2 }}
spec:
  selector: {{- include "recibo.selector" $id | nindent 4 }}
  ports: {{- toYaml $own.ports | nindent 4 }}
{{- end }}
