# A standalone pool, which needs no Cluster API objects. Resize it with `kubectl scale awsmmp batch --replicas 3`.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSManagedMachinePool
metadata:
  name: batch
spec:
  eksClusterName: demo
  version: "1.34"
  instanceType: m7g.large
  scaling:
    minSize: 1
    maxSize: 10
    desiredSize: 2
  labels:
    workload: batch
  taints:
    - key: workload
      value: batch
      effect: NoSchedule
