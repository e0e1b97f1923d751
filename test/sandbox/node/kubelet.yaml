apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication:
  x509: {clientCAFile: "@STATE@/client.crt"}
clusterDNS: ["@NODE_IP@"]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: /run/volume-plugins
registryPullQPS: 0

# No cgroup is made, so no limit is enforced.
featureGates: {KubeletInUserNamespace: true}
cgroupsPerQOS: false
enforceNodeAllocatable: []

# The machine's swap, memory and disk are no reason to refuse or evict a pod.
failSwapOn: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
