# The chart replaces JOB with the name of its metrics Service.
groups:
  - name: ekspool
    rules:
      - alert: EkspoolNoLeader
        expr: absent(ekspool_leader{job="JOB"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No ekspool replica is the leader, so no pool is reconciled.
          description: Check the operator's pods, their logs and the Lease.
      - alert: EkspoolSchemaMissing
        expr: min by (job) (ekspool_schema_intact{job="JOB"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A CRD has lost ekspool's fields, and the operator has stopped writing.
          description: Run `ekspool crds install`, or restart the operator's pods.
      - alert: EkspoolPoolStalled
        expr: max by (job, namespace, name) (ekspool_pool_state{job="JOB",state="Stalled",reason!="DrainBlocked"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.namespace }}/{{ $labels.name }} is stalled and needs intervention."
          description: "`ekspool status {{ $labels.name }} -n {{ $labels.namespace }}` names the cause and the fix."
      - alert: EkspoolPoolDegraded
        expr: max by (job, namespace, name) (ekspool_pool_degraded{job="JOB"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.namespace }}/{{ $labels.name }} is degraded."
          description: "`ekspool status {{ $labels.name }} -n {{ $labels.namespace }}` lists the health issues, or the nodes that a failed rollout left."
      - alert: EkspoolPoolBelowSize
        expr: >-
          max by (job, namespace, name) (ekspool_pool_desired_nodes{job="JOB"} - ekspool_pool_nodes{job="JOB"}) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.namespace }}/{{ $labels.name }} is below its desired size by {{ $value }}."
          description: Check the activity of its Auto Scaling group for a lack of capacity, quota or addresses.
      - alert: EkspoolRolloutSlow
        # One hour, and 15 minutes for each node. A soak and the wait for a promotion are deliberate.
        expr: >-
          time() - max by (job, namespace, name) (ekspool_pool_rollout_start_timestamp_seconds{job="JOB"})
          > 3600 + 900 * max by (job, namespace, name) (ekspool_pool_nodes{job="JOB"})
          unless on (job, namespace, name) ekspool_pool_state{job="JOB",reason=~"Soaking|WaitingForPromotion"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.namespace }}/{{ $labels.name }} has been replacing its nodes for {{ $value | humanizeDuration }}."
          description: "`ekspool status {{ $labels.name }} -n {{ $labels.namespace }}` shows the progress."
      - alert: EkspoolAmiOld
        expr: >-
          time() - max by (job, namespace, name) (ekspool_pool_ami_creation_timestamp_seconds{job="JOB"}) > 90 * 86400
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Pool {{ $labels.namespace }}/{{ $labels.name }} runs an AMI that is more than 90 days old."
          description: Set a newer AMI, or set spec.rollout.amiUpdates to Automatic.
      - alert: EkspoolAmiOutdated
        # For an AMI of unknown age, such as Bottlerocket's.
        expr: >-
          max by (job, namespace, name) (ekspool_pool_ami_update_available{job="JOB"}) == 1
          unless on (job, namespace, name) ekspool_pool_ami_creation_timestamp_seconds{job="JOB"}
        for: 14d
        labels: {severity: info}
        annotations:
          summary: "Pool {{ $labels.namespace }}/{{ $labels.name }} has not taken a newer AMI for 14 days."
          description: Set a newer AMI, or set spec.rollout.amiUpdates to Automatic.
      # Under --no-pool-metrics, the next three count the pools instead.
      - alert: EkspoolDrainBlocked
        expr: >-
          max by (job, namespace, name) (ekspool_pool_state{job="JOB",reason="DrainBlocked"})
          or (max by (job) (ekspool_pools{job="JOB",state="drain_blocked"}) > 0 unless on (job) ekspool_pool_state{job="JOB"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            A drain{{ with $labels.name }} of pool {{ $labels.namespace }}/{{ . }}{{ end }} has been blocked for longer than
            spec.drain.timeout.
          description: The pool's status.replacement.blockingPods names the pods.
      - alert: EkspoolPoolsStalled
        expr: max by (job) (ekspool_pools{job="JOB",state="stalled"}) > 0 unless on (job) ekspool_pool_state{job="JOB"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pools are stalled and need intervention."
          description: Run `ekspool status -A`.
      - alert: EkspoolPoolsDegraded
        expr: max by (job) (ekspool_pools{job="JOB",state="degraded"}) > 0 unless on (job) ekspool_pool_state{job="JOB"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pools are degraded."
          description: Run `ekspool status -A`.
      - alert: EkspoolRollFailed
        expr: sum by (job) (increase(ekspool_rolls_total{job="JOB",outcome="failed"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A node group update or replacement failed.
          description: The pool's status.update or its Stalled condition contains the cause.
      - alert: EkspoolPassesFailing
        expr: >-
          sum by (job) (rate(ekspool_passes_total{job="JOB",outcome="error"}[15m]))
          / sum by (job) (rate(ekspool_passes_total{job="JOB"}[15m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of reconciles fail."
          description: The leader's log names the pools and the errors.
      - alert: EkspoolAwsDenied
        expr: sum by (job, service, action) (rate(ekspool_aws_calls_total{job="JOB",outcome="denied"}[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "AWS denies {{ $labels.service }}:{{ $labels.action }}."
          description: Compare the role's policy with config/iam/policy.json.
      - alert: EkspoolAwsThrottled
        expr: >-
          sum by (job, service) (rate(ekspool_aws_calls_total{job="JOB",outcome="throttled"}[15m]))
          / sum by (job, service) (rate(ekspool_aws_calls_total{job="JOB"}[15m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "AWS throttles {{ $value | humanizePercentage }} of the calls to {{ $labels.service }}."
          description: Lower --aws-rate, or raise --resync and --aws-cache-ttl.
