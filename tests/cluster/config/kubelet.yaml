apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Only this cluster's network namespace can reach the kubelet.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
clusterDNS: [10.88.0.1]
clusterDomain: cluster.local
resolvConf: ""
# Leave the host's settings alone, and take no offence at its swap or its disk.
protectKernelDefaults: true
oomScoreAdj: 0
makeIPTablesUtilChains: false
failSwapOn: false
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
