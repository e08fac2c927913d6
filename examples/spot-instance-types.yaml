# Several spot instance types, with a launch template that sets only the root volume. EKS accepts instance types in
# the template or in the pool, but not in both. Without desiredSize, an autoscaler controls the size.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSManagedMachinePool
metadata:
  name: spot
spec:
  eksClusterName: demo
  capacityType: spot
  instanceTypes: [m5.large, m5a.large, m6i.large]
  awsLaunchTemplate:
    rootVolume:
      size: 80
      type: gp3
  scaling:
    minSize: 0
    maxSize: 20
  labels:
    capacity: spot
