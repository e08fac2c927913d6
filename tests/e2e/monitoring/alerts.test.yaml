# Unit tests of the alerting rules, for `promtool test rules`. A time of 0 is the Unix epoch.
rule_files: [../../../config/chart/files/alerts.yaml]
evaluation_interval: 5m
tests:
  - name: a stalled pool is named once, across replicas and a change of reason
    interval: 5m
    input_series:
      - series: ekspool_pool_state{job="JOB",instance="a",namespace="team",name="web",state="Stalled",reason="AwsRefused"}
        values: 1 1 stale
      - series: ekspool_pool_state{job="JOB",instance="a",namespace="team",name="web",state="Stalled",reason="UpdateFailed"}
        values: _ _ 1 1 stale
      - series: ekspool_pool_state{job="JOB",instance="b",namespace="team",name="web",state="Stalled",reason="UpdateFailed"}
        values: _ _ 1 1 stale
      - series: ekspool_pool_state{job="JOB",namespace="team",name="db",state="Stalled",reason="DrainBlocked"}
        values: 1x4
      - series: ekspool_pool_state{job="JOB",namespace="team",name="held",state="Progressing",reason="Held"}
        values: 1x4
      - series: ekspool_pools{job="JOB",state="stalled"}
        values: 2x4
      - series: ekspool_pools{job="JOB",state="drain_blocked"}
        values: 1x4
    alert_rule_test:
      - {eval_time: 10m, alertname: EkspoolPoolStalled}
      - eval_time: 15m
        alertname: EkspoolPoolStalled
        exp_alerts:
          - exp_labels: {job: JOB, namespace: team, name: web, severity: warning}
            exp_annotations:
              summary: Pool team/web is stalled and needs intervention.
              description: "`ekspool status web -n team` names the cause and the fix."
      - {eval_time: 20m, alertname: EkspoolPoolStalled}
      - {eval_time: 15m, alertname: EkspoolPoolsStalled}
      - eval_time: 15m
        alertname: EkspoolDrainBlocked
        exp_alerts:
          - exp_labels: {job: JOB, namespace: team, name: db, severity: warning}
            exp_annotations:
              summary: A drain of pool team/db has been blocked for longer than spec.drain.timeout.
              description: The pool's status.replacement.blockingPods names the pods.

  - name: a degraded pool, and one that stays below its size
    interval: 5m
    input_series:
      - {series: 'ekspool_pool_degraded{job="JOB",namespace="team",name="web"}', values: 1x6}
      - {series: 'ekspool_pool_degraded{job="JOB",namespace="team",name="growing"}', values: 0x6}
      - {series: 'ekspool_pool_desired_nodes{job="JOB",namespace="team",name="web"}', values: 5x6}
      - {series: 'ekspool_pool_nodes{job="JOB",namespace="team",name="web"}', values: 3x6}
      - {series: 'ekspool_pool_desired_nodes{job="JOB",namespace="team",name="growing"}', values: 5x6}
      - {series: 'ekspool_pool_nodes{job="JOB",namespace="team",name="growing"}', values: 2 3 4 5 5 5}
    alert_rule_test:
      - {eval_time: 5m, alertname: EkspoolPoolDegraded}
      - eval_time: 10m
        alertname: EkspoolPoolDegraded
        exp_alerts:
          - exp_labels: {job: JOB, namespace: team, name: web, severity: warning}
            exp_annotations:
              summary: Pool team/web is degraded.
              description: "`ekspool status web -n team` lists the health issues, or the nodes that a failed rollout left."
      - {eval_time: 15m, alertname: EkspoolPoolBelowSize}
      - eval_time: 20m
        alertname: EkspoolPoolBelowSize
        exp_alerts:
          - exp_labels: {job: JOB, namespace: team, name: web, severity: warning}
            exp_annotations:
              summary: Pool team/web is below its desired size by 2.
              description: Check the activity of its Auto Scaling group for a lack of capacity, quota or addresses.

  - name: a rollout is slow relative to its size, unless it waits for a promotion
    interval: 5m
    input_series:
      - {series: 'ekspool_pool_rollout_start_timestamp_seconds{job="JOB",namespace="team",name="small"}', values: 0x24}
      - {series: 'ekspool_pool_nodes{job="JOB",namespace="team",name="small"}', values: 2x24}
      - {series: 'ekspool_pool_rollout_start_timestamp_seconds{job="JOB",namespace="team",name="large"}', values: 0x24}
      - {series: 'ekspool_pool_nodes{job="JOB",namespace="team",name="large"}', values: 50x24}
      - {series: 'ekspool_pool_rollout_start_timestamp_seconds{job="JOB",namespace="team",name="soaked"}', values: 0x24}
      - {series: 'ekspool_pool_nodes{job="JOB",namespace="team",name="soaked"}', values: 2x24}
      - series: ekspool_pool_state{job="JOB",namespace="team",name="soaked",state="Progressing",reason="WaitingForPromotion"}
        values: 1x24
    alert_rule_test:
      - {eval_time: 100m, alertname: EkspoolRolloutSlow}
      - eval_time: 2h
        alertname: EkspoolRolloutSlow
        exp_alerts:
          - exp_labels: {job: JOB, namespace: team, name: small, severity: warning}
            exp_annotations:
              summary: Pool team/small has been replacing its nodes for 2h 0m 0s.
              description: "`ekspool status small -n team` shows the progress."

  - name: an old AMI, by its age or else by how long a newer one has been available
    interval: 5m
    input_series:
      # 91 and 60 days before the epoch.
      - {series: 'ekspool_pool_ami_creation_timestamp_seconds{job="JOB",namespace="team",name="old"}', values: -7862400x12}
      - {series: 'ekspool_pool_ami_creation_timestamp_seconds{job="JOB",namespace="team",name="recent"}', values: -5184000x4032}
      - {series: 'ekspool_pool_ami_update_available{job="JOB",namespace="team",name="recent"}', values: 1x4032}
      - {series: 'ekspool_pool_ami_update_available{job="JOB",namespace="team",name="undated"}', values: 1x4032}
    alert_rule_test:
      - eval_time: 1h
        alertname: EkspoolAmiOld
        exp_alerts:
          - exp_labels: {job: JOB, namespace: team, name: old, severity: info}
            exp_annotations:
              summary: Pool team/old runs an AMI that is more than 90 days old.
              description: Set a newer AMI, or set spec.rollout.amiUpdates to Automatic.
      - {eval_time: 13d, alertname: EkspoolAmiOutdated}
      - eval_time: 14d
        alertname: EkspoolAmiOutdated
        exp_alerts:
          - exp_labels: {job: JOB, namespace: team, name: undated, severity: info}
            exp_annotations:
              summary: Pool team/undated has not taken a newer AMI for 14 days.
              description: Set a newer AMI, or set spec.rollout.amiUpdates to Automatic.

  - name: without per-pool series, the pools are counted
    interval: 5m
    input_series:
      - {series: 'ekspool_pools{job="JOB",state="stalled"}', values: 2x3}
      - {series: 'ekspool_pools{job="JOB",state="degraded"}', values: 3x3}
      - {series: 'ekspool_pools{job="JOB",state="drain_blocked"}', values: 1x3}
    alert_rule_test:
      - eval_time: 15m
        alertname: EkspoolPoolsStalled
        exp_alerts:
          - exp_labels: {job: JOB, severity: warning}
            exp_annotations: {summary: 2 pools are stalled and need intervention., description: Run `ekspool status -A`.}
      - eval_time: 15m
        alertname: EkspoolPoolsDegraded
        exp_alerts:
          - exp_labels: {job: JOB, severity: warning}
            exp_annotations: {summary: 3 pools are degraded., description: Run `ekspool status -A`.}
      - eval_time: 15m
        alertname: EkspoolDrainBlocked
        exp_alerts:
          - exp_labels: {job: JOB, severity: warning}
            exp_annotations:
              summary: A drain has been blocked for longer than spec.drain.timeout.
              description: The pool's status.replacement.blockingPods names the pods.

  - name: the operator's own failures
    interval: 5m
    input_series:
      - {series: 'ekspool_leader{job="JOB"}', values: 1 1 0x6}
      - {series: 'ekspool_schema_intact{job="JOB"}', values: 1 1 0x6}
      - {series: 'ekspool_rolls_total{job="JOB",outcome="failed"}', values: 0 0 1x6}
      - {series: 'ekspool_passes_total{job="JOB",outcome="ok"}', values: 0+10x8}
      - {series: 'ekspool_passes_total{job="JOB",outcome="error"}', values: 0+10x8}
      - {series: 'ekspool_aws_calls_total{job="JOB",service="eks",action="TagResource",outcome="denied"}', values: 0+10x8}
      - {series: 'ekspool_aws_calls_total{job="JOB",service="ec2",action="CreateTags",outcome="throttled"}', values: 0+10x8}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 0m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="EkspoolNoLeader"}', value: 1}
          - {labels: '{alertname="EkspoolSchemaMissing"}', value: 1}
          - {labels: '{alertname="EkspoolRollFailed"}', value: 1}
          - {labels: '{alertname="EkspoolPassesFailing"}', value: 1}
          - {labels: '{alertname="EkspoolAwsDenied"}', value: 1}
          - {labels: '{alertname="EkspoolAwsThrottled"}', value: 1}
