apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
clusterDomain: cluster.local
# Only the API server's certificate is let in, to read pods' logs.
authentication: {webhook: {enabled: false}, x509: {clientCAFile: /lab/node/authority.crt}}
authorization: {mode: AlwaysAllow}
failSwapOn: false
nodeStatusUpdateFrequency: 2s
# The disk and the memory are the machine's. However full they are, no pod or image is to blame.
evictionHard: {memory.available: 0%}
imageGCHighThresholdPercent: 100
