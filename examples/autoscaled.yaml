# A pool whose size cluster-autoscaler controls, because it has no desiredSize. It starts with initialSize nodes, and
# ekspool then only keeps the size between minSize and maxSize. EKS adds the tags by which cluster-autoscaler finds it.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSManagedMachinePool
metadata:
  name: autoscaled
spec:
  eksClusterName: demo
  # cluster-autoscaler assumes that all types of a node group have the same CPU and memory.
  instanceTypes: [m6i.xlarge, m6a.xlarge]
  scaling:
    minSize: 1
    maxSize: 30
    initialSize: 3
  labels:
    workload: general
