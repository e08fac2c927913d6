# Generated from config/chart/templates/rbac.yaml by `make manifests`.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ekspool
  namespace: ekspool-system
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ekspool
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsmanagedmachinepools]
    verbs: [get, list, watch, patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsmanagedmachinepools/status]
    verbs: [patch]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [eksconfigs]
    verbs: [get, list, watch, patch]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [eksconfigs/status]
    verbs: [patch]
  # A bootstrap Secret's owner reference blocks the deletion of its EKSConfig.
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [eksconfigs/finalizers]
    verbs: [update]
  - apiGroups: [ekspool.dev]
    resources: [rolloutsequences]
    verbs: [get, list, watch]
  - apiGroups: [ekspool.dev]
    resources: [rolloutsequences/status]
    verbs: [patch]
  # Patches notify an owner of changes, and copy an autoscaler's size into spec.replicas.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinepools]
    verbs: [get, list, watch, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [get, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [awsmanagedcontrolplanes]
    verbs: [get, list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsclustercontrolleridentities, awsclusterroleidentities, awsclusterstaticidentities]
    verbs: [get, list, watch]
  # The UID of kube-system, the namespace selectors of identities and stages, and whether a pool's namespace is terminating.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # Bootstrap data, user data, static identities and the webhook certificate.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # RBAC cannot limit create by name.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [create]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - awsmanagedmachinepools.infrastructure.cluster.x-k8s.io
      - awsmanagedmachinepooltemplates.infrastructure.cluster.x-k8s.io
      - eksconfigs.bootstrap.cluster.x-k8s.io
      - eksconfigtemplates.bootstrap.cluster.x-k8s.io
      - rolloutsequences.ekspool.dev
    verbs: [get, list, watch, update]
  # A pool that is deleted because one of these CRDs is being deleted keeps its node group.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [clusters.cluster.x-k8s.io, machinepools.cluster.x-k8s.io]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [ekspool, 0-ekspool]
    verbs: [get, patch]
  # To notice emptied configurations, and other installations whose shards overlap this one's.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ekspool
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ekspool
subjects:
  - kind: ServiceAccount
    name: ekspool
    namespace: ekspool-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ekspool
  namespace: ekspool-system
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ekspool
  namespace: ekspool-system
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ekspool
subjects:
  - kind: ServiceAccount
    name: ekspool
    namespace: ekspool-system
