# The name of the chart's objects. Each shard needs a unique name.
name: ekspool

image:
  repository: ekspool/ekspool
  # Defaults to the chart's appVersion.
  tag: ""
  # Overrides the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# All replicas serve the webhooks. Only the leader reconciles.
replicas: 2

# Which pools ekspool manages. "labelled": beside CAPA, only those with ekspool.dev/managed=true. "all": every pool.
claim: labelled
# Watch only this namespace, which must exist. The operator can then read Secrets only there and in identityNamespace.
watchNamespace: ""
# Reconcile only objects whose cluster.x-k8s.io/watch-filter label has this value.
watchFilter: ""
# Namespaces in which standalone pools are allowed, as {name, roleArn}. Defaults to the operator's namespace.
standaloneNamespaces: []
# Namespace of the Secrets that AWSClusterStaticIdentity objects reference.
identityNamespace: capa-system
# Create node roles that do not exist. Requires config/iam/create-roles-policy.json.
createRoles: false
# Attach spec.roleAdditionalPolicies to the roles that the operator owns.
allowAdditionalPolicies: false
# Additional flags for `ekspool run`, such as --resync=5m.
extraArgs: []
extraEnv: []

log:
  format: json
  # A RUST_LOG filter, such as "info,ekspool=debug".
  filter: ""

aws:
  # The region of standalone pools that have no spec.region. IRSA and Pod Identity default to the cluster's region.
  region: ""
  # The IAM role of the ServiceAccount (IRSA). Leave it empty for EKS Pod Identity.
  roleArn: ""
  # A Secret whose key "credentials" is an AWS credentials file.
  credentialsSecret: ""

# Additional certificate authorities for HTTPS connections to AWS, such as that of a TLS-inspecting proxy.
caBundle:
  # A ConfigMap or a Secret in the operator's namespace.
  configMap: ""
  secret: ""
  # Its key that contains the PEM certificates.
  key: ca.crt

capa:
  # Exempt the pools that ekspool manages from CAPA's webhooks, which reject most edits that need a replacement.
  # The operator then gets permission to patch CAPA's two webhook configurations.
  exemptManagedPools: false

certManager:
  # If false, the operator generates and renews a self-signed webhook certificate.
  enabled: false
  # An issuer that provides ca.crt, as {name, kind}. If it is empty, the chart creates a private CA.
  issuerRef: {}

monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false
  # Export up to 8 series for each pool. Without them, the alerts count pools instead of naming them.
  poolMetrics: true
  # Labels of the ServiceMonitor and the PrometheusRule, for Prometheus's selectors.
  labels: {}

podDisruptionBudget:
  enabled: true

resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 512Mi

serviceAccountAnnotations: {}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
