# Patches and upgrades pools in three stages, with no edit per pool. See docs/sequences.md.
apiVersion: ekspool.dev/v1alpha1
kind: RolloutSequence
metadata:
  name: fleet
spec:
  stages:
    - name: dev
      poolSelector:
        matchLabels: {environment: dev}
      soak: 1h
    - name: staging
      poolSelector:
        matchLabels: {environment: staging}
      soak: 48h
    - name: production
      poolSelector:
        matchLabels: {environment: production}
      maxConcurrent: 10%
      approval: Manual
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSManagedMachinePool
metadata:
  name: dev-web
  labels:
    environment: dev
spec:
  eksClusterName: dev
  rollout:
    amiUpdates: Automatic
    kubernetesUpdates: Automatic
  scaling: {minSize: 1, maxSize: 5, desiredSize: 2}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSManagedMachinePool
metadata:
  name: staging-web
  labels:
    environment: staging
spec:
  eksClusterName: staging
  rollout:
    amiUpdates: Automatic
    kubernetesUpdates: Automatic
  scaling: {minSize: 1, maxSize: 5, desiredSize: 2}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSManagedMachinePool
metadata:
  name: production-web
  labels:
    environment: production
spec:
  eksClusterName: production
  rollout:
    amiUpdates: Automatic
    kubernetesUpdates: Automatic
  scaling: {minSize: 1, maxSize: 5, desiredSize: 2}
