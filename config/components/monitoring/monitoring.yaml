# Generated from config/chart/templates/monitoring.yaml by `make manifests`.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ekspool-dashboard
  namespace: ekspool-system
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
    grafana_dashboard: "1"
data:
  ekspool.json: "{\"panels\":[{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":3,\"x\":0,\"y\":0},\"id\":1,\"targets\":[{\"expr\":\"sum(max by (job) (ekspool_pools{job=~\\\"$job\\\",state=\\\"total\\\"}))\",\"legendFormat\":\"Pools\",\"refId\":\"A\"}],\"title\":\"Pools\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":3,\"x\":3,\"y\":0},\"id\":2,\"targets\":[{\"expr\":\"sum(max by (job) (ekspool_pools{job=~\\\"$job\\\",state=\\\"ready\\\"}))\",\"legendFormat\":\"Ready\",\"refId\":\"A\"}],\"title\":\"Ready\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":3,\"x\":6,\"y\":0},\"id\":3,\"targets\":[{\"expr\":\"sum(max by (job) (ekspool_pools{job=~\\\"$job\\\",state=\\\"up_to_date\\\"}))\",\"legendFormat\":\"Up to date\",\"refId\":\"A\"}],\"title\":\"Up to date\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":3,\"x\":9,\"y\":0},\"id\":4,\"targets\":[{\"expr\":\"sum(max by (job) (ekspool_pools{job=~\\\"$job\\\",state=\\\"stalled\\\"}))\",\"legendFormat\":\"Stalled\",\"refId\":\"A\"}],\"title\":\"Stalled\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":3,\"x\":12,\"y\":0},\"id\":5,\"targets\":[{\"expr\":\"sum(max by (job) (ekspool_pools{job=~\\\"$job\\\",state=\\\"rolling\\\"}))\",\"legendFormat\":\"Rolling\",\"refId\":\"A\"}],\"title\":\"Rolling\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":3,\"x\":15,\"y\":0},\"id\":6,\"targets\":[{\"expr\":\"sum(max by (job) (ekspool_pools{job=~\\\"$job\\\",state=\\\"pending_roll\\\"}))\",\"legendFormat\":\"Rollout pending\",\"refId\":\"A\"}],\"title\":\"Rollout pending\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":3,\"x\":18,\"y\":0},\"id\":7,\"targets\":[{\"expr\":\"sum(max by (job) (ekspool_pools{job=~\\\"$job\\\",state=\\\"newer_available\\\"}))\",\"legendFormat\":\"Newer available\",\"refId\":\"A\"}],\"title\":\"Newer available\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":3,\"x\":21,\"y\":0},\"id\":8,\"targets\":[{\"expr\":\"sum(ekspool_leader{job=~\\\"$job\\\"})\",\"legendFormat\":\"Leaders\",\"refId\":\"A\"}],\"title\":\"Leaders\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":16,\"x\":0,\"y\":4},\"id\":17,\"targets\":[{\"expr\":\"max by (namespace, name, state, reason) (ekspool_pool_state{job=~\\\"$job\\\",state!=\\\"UpToDate\\\"})\",\"format\":\"table\",\"instant\":true,\"refId\":\"A\"}],\"title\":\"Pools that are not up to date\",\"transformations\":[{\"id\":\"organize\",\"options\":{\"excludeByName\":{\"Time\":true,\"Value\":true}}}],\"type\":\"table\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":4},\"id\":18,\"targets\":[{\"expr\":\"max by (namespace, name) (ekspool_pool_degraded{job=~\\\"$job\\\"}) == 1\",\"format\":\"table\",\"instant\":true,\"refId\":\"A\"}],\"title\":\"Degraded pools\",\"transformations\":[{\"id\":\"organize\",\"options\":{\"excludeByName\":{\"Time\":true,\"Value\":true}}}],\"type\":\"table\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":0,\"y\":12},\"id\":19,\"targets\":[{\"expr\":\"max by (namespace, name) (ekspool_pool_desired_nodes{job=~\\\"$job\\\"}) - max by (namespace, name) (ekspool_pool_nodes{job=~\\\"$job\\\"}) \\u003e 0\",\"format\":\"table\",\"instant\":true,\"refId\":\"A\"}],\"title\":\"Pools below their size\",\"transformations\":[{\"id\":\"organize\",\"options\":{\"excludeByName\":{\"Time\":true},\"renameByName\":{\"Value\":\"missing nodes\"}}}],\"type\":\"table\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"s\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":8,\"y\":12},\"id\":20,\"targets\":[{\"expr\":\"time() - max by (namespace, name) (ekspool_pool_rollout_start_timestamp_seconds{job=~\\\"$job\\\"})\",\"format\":\"table\",\"instant\":true,\"refId\":\"A\"}],\"title\":\"Rollouts in progress\",\"transformations\":[{\"id\":\"organize\",\"options\":{\"excludeByName\":{\"Time\":true},\"renameByName\":{\"Value\":\"duration\"}}}],\"type\":\"table\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"s\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":12},\"id\":21,\"targets\":[{\"expr\":\"topk(20, time() - max by (namespace, name) (ekspool_pool_ami_creation_timestamp_seconds{job=~\\\"$job\\\"}))\",\"format\":\"table\",\"instant\":true,\"refId\":\"A\"}],\"title\":\"Oldest AMIs\",\"transformations\":[{\"id\":\"organize\",\"options\":{\"excludeByName\":{\"Time\":true},\"renameByName\":{\"Value\":\"age\"}}}],\"type\":\"table\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"ops\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":12,\"x\":0,\"y\":20},\"id\":9,\"targets\":[{\"expr\":\"sum by (kind, outcome) (rate(ekspool_passes_total{job=~\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"{{kind}} {{outcome}}\",\"refId\":\"A\"}],\"title\":\"Reconciles\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"s\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":12,\"x\":12,\"y\":20},\"id\":10,\"targets\":[{\"expr\":\"histogram_quantile(0.5, sum by (le) (rate(ekspool_pass_duration_seconds_bucket{job=~\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"p50\",\"refId\":\"A\"},{\"expr\":\"histogram_quantile(0.99, sum by (le) (rate(ekspool_pass_duration_seconds_bucket{job=~\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"p99\",\"refId\":\"B\"}],\"title\":\"Reconcile duration\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"ops\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":12,\"x\":0,\"y\":28},\"id\":11,\"targets\":[{\"expr\":\"sum by (service, action) (rate(ekspool_aws_calls_total{job=~\\\"$job\\\"}[$__rate_interval]))\",\"legendFormat\":\"{{service}} {{action}}\",\"refId\":\"A\"}],\"title\":\"AWS calls\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"ops\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":12,\"x\":12,\"y\":28},\"id\":12,\"targets\":[{\"expr\":\"sum by (action, outcome) (rate(ekspool_aws_calls_total{job=~\\\"$job\\\",outcome!=\\\"ok\\\"}[$__rate_interval]))\",\"legendFormat\":\"{{action}} {{outcome}}\",\"refId\":\"A\"}],\"title\":\"Failed AWS calls\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":12,\"x\":0,\"y\":36},\"id\":13,\"targets\":[{\"expr\":\"sum by (outcome) (increase(ekspool_rolls_total{job=~\\\"$job\\\"}[1h]))\",\"legendFormat\":\"{{outcome}}\",\"refId\":\"A\"}],\"title\":\"Rollouts in the last hour\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":12,\"x\":12,\"y\":36},\"id\":14,\"targets\":[{\"expr\":\"sum by (lane) (ekspool_queue_depth{job=~\\\"$job\\\"})\",\"legendFormat\":\"{{lane}}\",\"refId\":\"A\"}],\"title\":\"Queue depth\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"s\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":12,\"x\":0,\"y\":44},\"id\":15,\"targets\":[{\"expr\":\"histogram_quantile(0.5, sum by (le) (rate(ekspool_admission_duration_seconds_bucket{job=~\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"p50\",\"refId\":\"A\"},{\"expr\":\"histogram_quantile(0.99, sum by (le) (rate(ekspool_admission_duration_seconds_bucket{job=~\\\"$job\\\"}[$__rate_interval])))\",\"legendFormat\":\"p99\",\"refId\":\"B\"}],\"title\":\"Admission duration\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"fieldConfig\":{\"defaults\":{\"unit\":\"bool\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":12,\"x\":12,\"y\":44},\"id\":16,\"targets\":[{\"expr\":\"min by (job) (ekspool_schema_intact{job=~\\\"$job\\\"})\",\"legendFormat\":\"{{job}}\",\"refId\":\"A\"}],\"title\":\"Schema intact\",\"type\":\"timeseries\"}],\"refresh\":\"1m\",\"schemaVersion\":39,\"templating\":{\"list\":[{\"name\":\"datasource\",\"query\":\"prometheus\",\"type\":\"datasource\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"includeAll\":true,\"multi\":true,\"name\":\"job\",\"query\":\"label_values(ekspool_leader, job)\",\"refresh\":2,\"type\":\"query\"}]},\"time\":{\"from\":\"now-6h\",\"to\":\"now\"},\"title\":\"ekspool\",\"uid\":\"ekspool\"}"
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: ekspool
  namespace: ekspool-system
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
spec:
  groups:
  - name: ekspool
    rules:
    - alert: EkspoolNoLeader
      annotations:
        description: Check the operator's pods, their logs and the Lease.
        summary: No ekspool replica is the leader, so no pool is reconciled.
      expr: absent(ekspool_leader{job="ekspool-metrics"} == 1)
      for: 5m
      labels:
        severity: critical
    - alert: EkspoolSchemaMissing
      annotations:
        description: Run `ekspool crds install`, or restart the operator's pods.
        summary: A CRD has lost ekspool's fields, and the operator has stopped writing.
      expr: min by (job) (ekspool_schema_intact{job="ekspool-metrics"}) == 0
      for: 5m
      labels:
        severity: critical
    - alert: EkspoolPoolStalled
      annotations:
        description: '`ekspool status {{ $labels.name }} -n {{ $labels.namespace }}`
          names the cause and the fix.'
        summary: Pool {{ $labels.namespace }}/{{ $labels.name }} is stalled and needs
          intervention.
      expr: max by (job, namespace, name) (ekspool_pool_state{job="ekspool-metrics",state="Stalled",reason!="DrainBlocked"})
      for: 15m
      labels:
        severity: warning
    - alert: EkspoolPoolDegraded
      annotations:
        description: '`ekspool status {{ $labels.name }} -n {{ $labels.namespace }}`
          lists the health issues, or the nodes that a failed rollout left.'
        summary: Pool {{ $labels.namespace }}/{{ $labels.name }} is degraded.
      expr: max by (job, namespace, name) (ekspool_pool_degraded{job="ekspool-metrics"})
        == 1
      for: 10m
      labels:
        severity: warning
    - alert: EkspoolPoolBelowSize
      annotations:
        description: Check the activity of its Auto Scaling group for a lack of capacity,
          quota or addresses.
        summary: Pool {{ $labels.namespace }}/{{ $labels.name }} is below its desired
          size by {{ $value }}.
      expr: max by (job, namespace, name) (ekspool_pool_desired_nodes{job="ekspool-metrics"}
        - ekspool_pool_nodes{job="ekspool-metrics"}) > 0
      for: 20m
      labels:
        severity: warning
    - alert: EkspoolRolloutSlow
      annotations:
        description: '`ekspool status {{ $labels.name }} -n {{ $labels.namespace }}`
          shows the progress.'
        summary: Pool {{ $labels.namespace }}/{{ $labels.name }} has been replacing
          its nodes for {{ $value | humanizeDuration }}.
      expr: time() - max by (job, namespace, name) (ekspool_pool_rollout_start_timestamp_seconds{job="ekspool-metrics"})
        > 3600 + 900 * max by (job, namespace, name) (ekspool_pool_nodes{job="ekspool-metrics"})
        unless on (job, namespace, name) ekspool_pool_state{job="ekspool-metrics",reason=~"Soaking|WaitingForPromotion"}
      for: 15m
      labels:
        severity: warning
    - alert: EkspoolAmiOld
      annotations:
        description: Set a newer AMI, or set spec.rollout.amiUpdates to Automatic.
        summary: Pool {{ $labels.namespace }}/{{ $labels.name }} runs an AMI that is
          more than 90 days old.
      expr: time() - max by (job, namespace, name) (ekspool_pool_ami_creation_timestamp_seconds{job="ekspool-metrics"})
        > 90 * 86400
      for: 1h
      labels:
        severity: info
    - alert: EkspoolAmiOutdated
      annotations:
        description: Set a newer AMI, or set spec.rollout.amiUpdates to Automatic.
        summary: Pool {{ $labels.namespace }}/{{ $labels.name }} has not taken a newer
          AMI for 14 days.
      expr: max by (job, namespace, name) (ekspool_pool_ami_update_available{job="ekspool-metrics"})
        == 1 unless on (job, namespace, name) ekspool_pool_ami_creation_timestamp_seconds{job="ekspool-metrics"}
      for: 14d
      labels:
        severity: info
    - alert: EkspoolDrainBlocked
      annotations:
        description: The pool's status.replacement.blockingPods names the pods.
        summary: A drain{{ with $labels.name }} of pool {{ $labels.namespace }}/{{ .
          }}{{ end }} has been blocked for longer than spec.drain.timeout.
      expr: max by (job, namespace, name) (ekspool_pool_state{job="ekspool-metrics",reason="DrainBlocked"})
        or (max by (job) (ekspool_pools{job="ekspool-metrics",state="drain_blocked"})
        > 0 unless on (job) ekspool_pool_state{job="ekspool-metrics"})
      for: 5m
      labels:
        severity: warning
    - alert: EkspoolPoolsStalled
      annotations:
        description: Run `ekspool status -A`.
        summary: '{{ $value }} pools are stalled and need intervention.'
      expr: max by (job) (ekspool_pools{job="ekspool-metrics",state="stalled"}) > 0
        unless on (job) ekspool_pool_state{job="ekspool-metrics"}
      for: 15m
      labels:
        severity: warning
    - alert: EkspoolPoolsDegraded
      annotations:
        description: Run `ekspool status -A`.
        summary: '{{ $value }} pools are degraded.'
      expr: max by (job) (ekspool_pools{job="ekspool-metrics",state="degraded"}) > 0
        unless on (job) ekspool_pool_state{job="ekspool-metrics"}
      for: 10m
      labels:
        severity: warning
    - alert: EkspoolRollFailed
      annotations:
        description: The pool's status.update or its Stalled condition contains the
          cause.
        summary: A node group update or replacement failed.
      expr: sum by (job) (increase(ekspool_rolls_total{job="ekspool-metrics",outcome="failed"}[30m]))
        > 0
      labels:
        severity: warning
    - alert: EkspoolPassesFailing
      annotations:
        description: The leader's log names the pools and the errors.
        summary: '{{ $value | humanizePercentage }} of reconciles fail.'
      expr: sum by (job) (rate(ekspool_passes_total{job="ekspool-metrics",outcome="error"}[15m]))
        / sum by (job) (rate(ekspool_passes_total{job="ekspool-metrics"}[15m])) > 0.25
      for: 15m
      labels:
        severity: warning
    - alert: EkspoolAwsDenied
      annotations:
        description: Compare the role's policy with config/iam/policy.json.
        summary: AWS denies {{ $labels.service }}:{{ $labels.action }}.
      expr: sum by (job, service, action) (rate(ekspool_aws_calls_total{job="ekspool-metrics",outcome="denied"}[15m]))
        > 0
      for: 15m
      labels:
        severity: warning
    - alert: EkspoolAwsThrottled
      annotations:
        description: Lower --aws-rate, or raise --resync and --aws-cache-ttl.
        summary: AWS throttles {{ $value | humanizePercentage }} of the calls to {{
          $labels.service }}.
      expr: sum by (job, service) (rate(ekspool_aws_calls_total{job="ekspool-metrics",outcome="throttled"}[15m]))
        / sum by (job, service) (rate(ekspool_aws_calls_total{job="ekspool-metrics"}[15m]))
        > 0.1
      for: 15m
      labels:
        severity: warning
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: ekspool
  namespace: ekspool-system
  labels:
    app.kubernetes.io/name: ekspool
    app.kubernetes.io/instance: ekspool
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ekspool
      app.kubernetes.io/instance: ekspool
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      honorLabels: true
