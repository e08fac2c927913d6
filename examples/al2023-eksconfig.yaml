# A pool under a MachinePool. ekspool looks up the AL2023 AMI once, and the EKSConfig bootstraps the nodes.
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: EKSConfig
metadata:
  name: apps
spec:
  nodeType: al2023
  nodeConfig:
    kubelet:
      config:
        shutdownGracePeriod: 30s
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSManagedMachinePool
metadata:
  name: apps
  labels:
    # Required beside CAPA, because this pool uses none of ekspool's extension fields.
    ekspool.dev/managed: "true"
spec:
  awsLaunchTemplate:
    instanceType: t3.large
    ami:
      eksLookupType: AmazonLinux2023
  scaling:
    minSize: 1
    maxSize: 5
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata:
  name: apps
spec:
  clusterName: demo
  replicas: 2
  template:
    spec:
      clusterName: demo
      version: v1.34.0
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: EKSConfig
          name: apps
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: AWSManagedMachinePool
        name: apps
