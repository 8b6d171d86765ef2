apiVersion: v1
kind: Node
metadata: {name: n1, uid: u1, creationTimestamp: "2026-03-01T00:00:00Z", labels: &labels {rack: r1}}
status:
  capacity: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "2"}
  conditions:
    - {type: Ready, status: "False", lastTransitionTime: "2026-03-02T00:00:00Z"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: s1, uid: u2, creationTimestamp: "2026-03-01T00:00:05Z"}
spec:
  driver: gpu.nvidia.com
  nodeName: n1
  pool: {name: n1, generation: 1}
  devices:
    - name: gpu-0
      attributes: {type: {string: gpu}, uuid: {string: GPU-1}}
      capacity: {memory: {value: 80Gi}}
