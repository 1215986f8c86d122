{{- /* Runs the example end to end. For another workspace it only reads the API, because a flow could have effects. */ -}}
{{- $runs := and (not .Values.workspace) .Values.auth.adminToken }}
{{- $args := ternary (list "run" "merchant-review" "low-risk.yaml") (list "ls") $runs }}
{{- $pod := mergeOverwrite (omit (deepCopy .Values.defaults) "sidecars") (dict "component" "test" "role" "test" "args" $args) }}
{{- $token := include "recibo.secret" (list . (ternary "admin-token" "viewer-token" $runs)) | fromYaml }}
{{- $env := dict "RECIBO_API_URL" (printf "http://%s:8400" (include "recibo.name" (list . "api"))) "RECIBO_TOKEN" $token }}
{{- $own := dict "env" $env "spec" (dict "restartPolicy" "Never" "activeDeadlineSeconds" 240) }}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" }}
{{- $metadata := set (include "recibo.metadata" (list . "test") | fromYaml) "annotations" $hook -}}
apiVersion: v1
kind: Pod
{{ mergeOverwrite (include "recibo.pod" (dict "root" . "pod" $pod "own" $own) | fromYaml) (dict "metadata" $metadata) | toYaml }}
