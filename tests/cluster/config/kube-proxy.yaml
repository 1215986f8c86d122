apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: $directory/kubeconfig.yaml}
mode: iptables
clusterCIDR: $pod_range
oomScoreAdj: 0
# Zero keeps each setting unchanged. The size of the conntrack table is shared with the host.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
