# NVIDIA GPU nodes that cluster-autoscaler scales from zero. The AMI has the driver. Install the NVIDIA device plugin to
# make the GPUs schedulable. Only pods that tolerate the taint run here.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSManagedMachinePool
metadata:
  name: gpu
spec:
  eksClusterName: demo
  amiType: AL2023_x86_64_NVIDIA
  instanceTypes: [g6.xlarge, g5.xlarge]
  # GPU images are large.
  diskSize: 200
  scaling:
    minSize: 0
    maxSize: 4
  labels:
    accelerator: nvidia
  taints:
    - key: nvidia.com/gpu
      value: "true"
      effect: NoSchedule
  updateConfig:
    # Terminates a node before it launches the replacement, so a rollout needs no spare GPU capacity.
    updateStrategy: MINIMAL
