# A pool that moves from Amazon Linux 2 to AL2023. Editing amiType replaces the node group: see docs/replacement.md.
# The drained AL2 nodes are kept for a rollback until `ekspool rollout promote al2023`.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSManagedMachinePool
metadata:
  name: al2023
spec:
  eksClusterName: demo
  # The cluster's version, because EKS creates a node group at no other.
  version: "1.34"
  instanceType: m6i.large
  amiType: AL2023_x86_64_STANDARD # was AL2_x86_64
  scaling:
    minSize: 1
    maxSize: 5
    desiredSize: 2
  rollout:
    replacementPolicy: IfRequired
    blueGreen:
      promotion: Manual
