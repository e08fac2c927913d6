# Rolls out the launch template's default version and EKS's newest AMI, only on Saturdays from 02:00 to 06:00.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSManagedMachinePool
metadata:
  name: patched
spec:
  eksClusterName: demo
  awsLaunchTemplate:
    id: lt-0abcd1234efgh5678
    follow: Default
  rollout:
    amiUpdates: Automatic
    window:
      schedule: "0 2 * * SAT"
      duration: 4h
      timeZone: Europe/Berlin
  scaling:
    minSize: 1
    maxSize: 5
    desiredSize: 2
