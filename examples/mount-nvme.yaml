# Adds a script that mounts the instance store. EKS still selects the AMI and bootstraps the node.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSManagedMachinePool
metadata:
  name: query
spec:
  eksClusterName: demo
  awsLaunchTemplate:
    instanceType: m6id.4xlarge
    userData:
      script: |
        #!/bin/bash
        set -euo pipefail
        # The numbering of /dev/nvme* can differ between boots, and includes the EBS volumes.
        devices=(/dev/disk/by-id/nvme-Amazon_EC2_NVMe_Instance_Storage_*)
        mkfs.xfs "${devices[0]}"
        mkdir -p /mnt/scratch
        echo "${devices[0]} /mnt/scratch xfs defaults,nofail 0 2" >> /etc/fstab
        mount /mnt/scratch
  scaling:
    minSize: 1
    maxSize: 10
    desiredSize: 2
