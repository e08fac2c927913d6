# Generated from config/chart/templates/disruption-budget.yaml by `make manifests`.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ekspool
  namespace: ekspool-system
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
spec:
  maxUnavailable: 1
  # The operator may run on nodes that it rolls: a broken replica must not block their drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: ekspool
      app.kubernetes.io/instance: ekspool
