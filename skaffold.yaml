# Builds Recibo's image and the example's, and installs the chart. For your own workspace, change the paths that
# contain examples/merchant_review.
apiVersion: skaffold/v4beta13
kind: Config
metadata: {name: recibo}

build:
  artifacts:
    - image: recibo
      docker: {dockerfile: Dockerfile}
    - image: workspace
      context: examples/merchant_review
      docker: {dockerfile: Dockerfile}
      requires: [{image: recibo, alias: BASE}]
  local: {useBuildkit: true}

deploy:
  helm:
    releases:
      - name: recibo
        chartPath: charts/recibo
        namespace: recibo
        createNamespace: true
        skipBuildDependencies: true
        valuesFiles: [examples/merchant_review/values.yaml]
        setFiles: {workspace: examples/merchant_review/recibo.yaml}
        setValueTemplates:
          defaults.image: "{{.IMAGE_FULLY_QUALIFIED_workspace}}"
  # On the first install, the services are not ready until the servers that they depend on have started.
  tolerateFailuresUntilDeadline: true

profiles:
  - name: dev
    activation: [{command: dev}]
    patches:
      - op: add
        path: /deploy/helm/releases/0/setValues
        value: {defaults.replicas: "1", defaults.env.RECIBO_LOG_FORMAT: text}
    portForward:
      - {resourceType: service, resourceName: recibo-api, namespace: recibo, port: 8400}
      - {resourceType: service, resourceName: recibo-jaeger, namespace: recibo, port: 16686}

  - name: prod
    patches:
      - {op: add, path: /build/local/push, value: true}
      - op: replace
        path: /deploy/helm/releases/0/valuesFiles
        value: [charts/recibo/values-production.yaml, examples/merchant_review/values.yaml]
