# Built from deploy/Dockerfile. The tag defaults to the chart's release.
image: {repository: mooncake-go, tag: ""}
# A secret of this namespace, whose key "token" every process needs.
tokenSecret: mooncake
# rdma, which falls back to TCP on a node without a NIC, or tcp.
protocol: rdma
# The resources of your RDMA device plugin, for holders and engines, such as {rdma/hca: 1}.
rdmaDevices: {}

master:
  # 1, 3 or 5, each on a node of its own. docs/cluster.md says how to change that later.
  replicas: 3
  flags: []
  resources:
    requests: {cpu: "2", memory: 4Gi}
  storage: 20Gi
  storageClass: ""

holder:
  nodeSelector: {mooncake-holder: "true"}
  tolerations: []
  segmentGiB: 16
  # The node's part of the cache outlives the pod. Its memory then stays taken without one.
  keepSegment: false
  flags: []

# An example of vLLM on the store. It runs once it has an image, which needs vLLM and this project's wheel.
engine:
  image: ""
  model: Qwen/Qwen2.5-0.5B-Instruct
  replicas: 1
  gpus: 1
  flags: []
