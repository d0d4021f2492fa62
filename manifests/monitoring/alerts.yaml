groups:
  - name: shadowscale
    rules:
      - alert: ShadowscaleDown
        expr: absent(shadowscale_leader)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "No replica of shadowscale is being scraped."
          runbook: >-
            Pods still schedule, but no machine is bought or removed. `shadowscale status` says whether the daemon is gone.
            If so, read its pods' events and logs. If not, mend the scraping.
      - alert: ShadowscaleHasNoLeader
        expr: >-
          max without (instance, pod) (shadowscale_leader) == 0 unless max without (instance, pod)
          (shadowscale_recommend_only) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica holds the lease."
          runbook: >-
            No replica leads. If another autoscaler holds Lease kube-system/cluster-autoscaler, stop one of the two.
            `shadowscale doctor` names the holder, and checks the permissions.
      - alert: ShadowscaleBraked
        expr: shadowscale_brake == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The brake {{ $labels.brake }} is on."
          runbook: >-
            The daemon stands still, and `shadowscale status` gives the cause. StaleCache is a lost API server, ClusterUnhealthy is many
            unready nodes, and OtherAutoscaler is a foreign lease holder.
      - alert: ShadowscaleBadSettings
        expr: max without (instance, pod) (shadowscale_bad_settings) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A setting does not count as it is written: {{ $labels.key }}."
          runbook: >-
            Removals may be stopped, or the cluster held at its size. Mend the key of the ConfigMap, or the price file,
            that `shadowscale status` names.
      - alert: ShadowscaleStuck
        expr: time() - cluster_autoscaler_last_activity{activity="main"} > 600
        labels: {severity: critical}
        annotations:
          summary: "A round has been running or failing for ten minutes."
          runbook: >-
            A round hangs or keeps failing. Look for `failed` in the log, save a `shadowscale snapshot` for the bug
            report, and restart the daemon.
      - alert: ShadowscalePoolBackedOff
        expr: cluster_autoscaler_node_group_backoff_status == 1
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.node_group }} cannot get machines."
          runbook: >-
            A pool gets no machines, and `shadowscale status` has the cloud's words. Raise the quota, or offer another
            machine type or zone. Other pools are used meanwhile.
      - alert: ShadowscalePoolStopped
        expr: shadowscale_stopped_pools{reason=~"ProviderDown|Frozen"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pools cannot grow: {{ $labels.reason }}."
          runbook: >-
            For ProviderDown, bring the provider's controller back. For Frozen, find the Machines that are stuck in
            their deletion.
      - alert: ShadowscalePodsCannotBeHelped
        expr: shadowscale_unplaced_pods{reason!~"SchedulingGated|Expendable|ScaleUpDelayed|DaemonPod"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pods stay pending: {{ $labels.reason }}."
          runbook: >-
            `shadowscale status` groups the pending pods by cause, and says what to do. `shadowscale explain pod NAME`
            has each pool's answer.
      - alert: ShadowscaleBuysUnusedMachines
        expr: increase(shadowscale_unused_machines_total[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Machines are bought that never get a pod."
          runbook: >-
            New nodes differ from their template, or the cluster's scheduler from ours. `shadowscale doctor` checks
            both.
      - alert: ShadowscaleSchedulerVersionMismatch
        expr: shadowscale_scheduler_version_mismatch == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Plans for Kubernetes {{ $labels.cluster_version }} come from a {{ $labels.scheduler_version }} scheduler."
          runbook: >-
            Upgrade shadowscale, or supply the cluster's kube-scheduler through SHADOWSCALE_BINARIES.
      - alert: ShadowscaleSchedulerRestarts
        expr: increase(shadowscale_scheduler_restarts_total[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "The shadow scheduler keeps dying."
          runbook: >-
            Its last words are in the log. Check the pod's memory, `--scheduler-config` and the feature gates.
