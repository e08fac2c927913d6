# A pool with a user-provided launch template. ekspool reads the template and never modifies it.
# Changing versionNumber starts a rollout.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSManagedMachinePool
metadata:
  name: web
spec:
  awsLaunchTemplate:
    id: lt-0abcd1234efgh5678
    versionNumber: 3
  scaling:
    minSize: 1
    maxSize: 5
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata:
  name: web
spec:
  clusterName: demo
  replicas: 2
  template:
    spec:
      clusterName: demo
      bootstrap:
        dataSecretName: ""
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: AWSManagedMachinePool
        name: web
