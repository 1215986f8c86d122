{{- /* Returns JSON with each NATS user's permissions and the variable that contains its password. */ -}}
{{- define "recibo.natsUsers" -}}
{{- $workspace := include "recibo.workspace" . | fromJson -}}
{{- $rules := .Files.Get "files/nats_permissions.json" | replace "{workspace}" $workspace.name -}}
{{- $users := dict -}}
{{- range include "recibo.services" . | fromJsonArray -}}
  {{- if ne .role "gateway" -}}
    {{- $permissions := get ($rules | replace "{capability}" (.capability | default "") | mustFromJson) .role -}}
    {{- $variable := print "PASSWORD_" (include "recibo.slug" (list .component 63) | upper | replace "-" "_") -}}
    {{- $_ := set $users .component (dict "permissions" $permissions "variable" $variable) -}}
  {{- end -}}
{{- end -}}
{{- toJson $users -}}
{{- end -}}

{{- define "recibo.natsAuthorization" -}}
authorization {
  users: [
    {{- range $user, $entry := include "recibo.natsUsers" . | fromJson }}
    {
      user: {{ quote $user }}
      password: ${{ $entry.variable }}
      permissions: {{ toRawJson $entry.permissions }}
    }
    {{- end }}
  ]
}
{{- end -}}

# users.conf is rendered even without the bundled server, so that an external server can include it.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "recibo.metadata" (list . "nats") | nindent 2 }}
data:
  users.conf: |
    {{- include "recibo.natsAuthorization" . | nindent 4 }}
  {{- if .Values.nats.enabled }}
  nats.conf: |
    port: 4222
    http_port: 8222
    jetstream { store_dir: "/data" }
    include "users.conf"
  {{- end }}
