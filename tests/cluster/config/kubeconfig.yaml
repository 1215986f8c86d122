apiVersion: v1
kind: Config
clusters:
  - name: node
    cluster: {server: "https://$node_ip:6443", certificate-authority: $directory/certificates/apiserver.crt}
users:
  - {name: admin, user: {token: "$token"}}
contexts:
  - {name: node, context: {cluster: node, user: admin}}
current-context: node
