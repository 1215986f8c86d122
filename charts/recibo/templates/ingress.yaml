{{- if .Values.ingress.enabled }}
{{- $ingress := .Values.ingress }}
{{- $paths := ternary (dict "/" "Exact" "/console" "Prefix") dict $ingress.console }}
{{- range $ingress.paths }}{{ $_ := set $paths . "Prefix" }}{{ end -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "recibo.metadata" (list . "api") | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls: [{hosts: [{{ quote $ingress.host }}], secretName: {{ quote . }}}]
  {{- end }}
  rules:
    - host: {{ required "ingress.enabled needs ingress.host, such as recibo.example.com." $ingress.host | quote }}
      http:
        paths:
          {{- range $path, $type := $paths }}
          - path: {{ quote $path }}
            pathType: {{ $type }}
            backend:
              service: {name: {{ include "recibo.name" (list $ "api") }}, port: {name: http}}
          {{- end }}
{{- end }}
