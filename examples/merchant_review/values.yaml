# This workspace's values for Recibo's Helm chart:
#   helm upgrade --install merchant-review CHART --values values.yaml --set-file workspace=recibo.yaml
defaults:
  # Built from the Dockerfile here. Push it where your cluster can pull it.
  image: merchant-review:0.2.0

# The stand-in that the effect calls. Remove it once the effect calls a real system.
payments:
  enabled: true
