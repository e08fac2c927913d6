# A pool that moves from x86 to Graviton. Editing the two marked lines replaces the node group: see docs/replacement.md.
# Every image on the pool, including those of DaemonSets, needs an arm64 variant, which ekspool cannot check.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSManagedMachinePool
metadata:
  name: graviton
spec:
  eksClusterName: demo
  instanceType: m7g.large # was m6i.large
  amiType: AL2023_ARM_64_STANDARD # was AL2023_x86_64_STANDARD
  scaling:
    minSize: 1
    maxSize: 5
    desiredSize: 2
  labels:
    workload: api
  rollout:
    replacementPolicy: IfRequired
    blueGreen:
      soak: 30m
