apiVersion: v2
name: recibo
description: One Recibo workspace, with a Deployment for each service, specialist and effect.
type: application
version: 0.2.0
appVersion: 0.2.0
# The API and the gateway use the `sleep` preStop hook.
kubeVersion: ">=1.30.0-0"
