# What `ekspool plan` reads outside the namespaces of its pools. Without it, the plan omits these checks.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ekspool-plan
rules:
  # Conflicts with the pools of other namespaces, and `--prune --all-namespaces`.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsmanagedmachinepools]
    verbs: [get, list]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinepools]
    verbs: [get, list]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [awsmanagedcontrolplanes]
    verbs: [get]
  # Whether a pool under a MachinePool may adopt a node group.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsclustercontrolleridentities, awsclusterroleidentities, awsclusterstaticidentities]
    verbs: [get]
  # The identity of the management cluster, and the stages that a rollout waits for.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  - apiGroups: [ekspool.dev]
    resources: [rolloutsequences]
    verbs: [get, list]
  # The operator's --claim and --standalone-namespace flags.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [awsmanagedmachinepools.infrastructure.cluster.x-k8s.io]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ekspool-plan
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ekspool-plan
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: ekspool-plan
