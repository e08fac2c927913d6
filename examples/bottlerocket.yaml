# Bottlerocket nodes with additional settings. EKS selects the AMI, and merges its own bootstrap settings with these.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSManagedMachinePool
metadata:
  name: bottlerocket
spec:
  eksClusterName: demo
  amiType: BOTTLEROCKET_x86_64
  awsLaunchTemplate:
    instanceType: m6i.large
    # Bottlerocket stores images and ephemeral storage on its second volume. The root volume has only the OS.
    nonRootVolumes:
      - deviceName: /dev/xvdb
        size: 100
        type: gp3
    userData:
      bottlerocket: |
        [settings.kubernetes]
        shutdown-grace-period = "30s"

        [settings.kernel.sysctl]
        "vm.max_map_count" = "262144"
  scaling:
    minSize: 1
    maxSize: 5
    desiredSize: 2
