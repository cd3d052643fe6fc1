# Alert rules for Prometheus. docs/guides/operations.md says what to do about each.
# The thresholds are starting points, and TolvaDown expects the scrape job to be named tolva.

groups:
  - name: tolva-broker
    rules:
      - alert: TolvaDown
        expr: up{job="tolva"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}."

      - alert: TolvaRestarting
        expr: resets(tolva_uptime_seconds[15m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 15 minutes."

      - alert: TolvaDiskFull
        expr: tolva_disk_full == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is refusing publishes because its disk is full."

      - alert: TolvaDiskLow
        expr: tolva_disk_free_bytes / tolva_disk_size_bytes < 0.15
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} has only {{ $value | humanizePercentage }} free space."

      - alert: TolvaCertificateExpiring
        expr: (tolva_certificate_expiry_time_seconds > 0) - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The TLS certificate of {{ $labels.instance }} has expired, or expires within 14 days."

      - alert: TolvaPartitionFenced
        expr: sum without (shard, core) (tolva_shard_fenced_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} partitions that are fenced off because a segment cannot be read."

      # This alert has no `for`, because expiry is paused for only ten minutes.
      - alert: TolvaClockLeap
        expr: tolva_clock_leap_seconds > 0
        labels: {severity: critical}
        annotations:
          summary: "The clock of {{ $labels.instance }} has jumped forward by {{ $value | humanizeDuration }}, so expiry is paused."

      # Backpressure on producers starts at about two thirds of the budget.
      - alert: TolvaMemoryHigh
        expr: tolva_memory_used_bytes / tolva_memory_budget_bytes > 0.6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is using {{ $value | humanizePercentage }} of its memory budget."

      - alert: TolvaIndexShortOfMemory
        expr: rate(tolva_shard_index_shortages_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Core {{ $labels.core }} of {{ $labels.instance }} does not have enough memory to index a backlog."

      - alert: TolvaSyncSlow
        expr: histogram_quantile(0.99, rate(tolva_sync_latency_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The 99th percentile of disk sync latency for tier {{ $labels.tier }} is {{ $value | humanizeDuration }}."

      - alert: TolvaShardBusy
        expr: rate(tolva_shard_busy_seconds_total[5m]) > 0.7
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Core {{ $labels.core }} of {{ $labels.instance }} is {{ $value | humanizePercentage }} busy."

      - alert: TolvaShardStalling
        expr: rate(tolva_shard_stalls_total[5m]) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Core {{ $labels.core }} of {{ $labels.instance }} is stalling {{ $value | humanize }} times a second."

      - alert: TolvaConnectionsRefused
        expr: increase(tolva_refused_connections_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is refusing connections because of its connection limit or a lack of memory."

      - alert: TolvaClientsStalled
        expr: increase(tolva_stalled_connections_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has closed stalled connections to free their memory."

      - alert: TolvaConnectionPanics
        expr: increase(tolva_connection_panics_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A panic in {{ $labels.instance }} has ended a connection or a request. This is a bug."

      - alert: TolvaDelayedMessagesHigh
        expr: tolva_amqp_delayed_fill_ratio > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A user of {{ $labels.instance }} has reached {{ $value | humanizePercentage }} of the size limit for delayed messages."

      - alert: TolvaLoginsFailing
        expr: rate(tolva_failed_logins_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize }} failed logins a second."

      - alert: TolvaTransactionInDoubt
        expr: tolva_oldest_prepared_age_seconds > 600
        labels: {severity: warning}
        annotations:
          summary: "A prepared transaction on {{ $labels.instance }} has waited {{ $value | humanizeDuration }} for a commit or a rollback."

      - alert: TolvaBacklogsOmitted
        expr: tolva_omitted_topics{state="backlog"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} topics with a backlog are omitted from scrapes, so no alert covers them."

  - name: tolva-topics
    rules:
      # Dead-letter queues and paused groups are excluded, because their messages are expected to wait.
      - alert: TolvaBacklogOld
        expr: tolva_group_oldest_visible_age_seconds{topic!~".+[.]dlq"} > 300 unless tolva_group_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.topic }} has a message that has waited {{ $value | humanizeDuration }} for delivery."

      - alert: TolvaProducersBlocked
        expr: tolva_topic_blocked_producers > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Producers of {{ $labels.topic }} are blocked by backpressure."

      - alert: TolvaTopicDiskLimited
        expr: tolva_topic_disk_limited == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.topic }} is refusing publishes because it has reached its share of a nearly full disk."

      - alert: TolvaRetriesHigh
        expr: rate(tolva_group_retries_total[5m]) > rate(tolva_group_acked_total[5m]) / 4
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.topic }} is failing more than 20% of its delivery attempts."

      - alert: TolvaDeadLettering
        expr: increase(tolva_group_dead_lettered_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.topic }} has dead-lettered messages in the last 15 minutes."

      - alert: TolvaDeadLetterQueueFull
        expr: tolva_group_moving_messages > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.topic }} has {{ $value }} messages that cannot be moved because the destination queue is full."

      - alert: TolvaMessagesDropped
        expr: increase(tolva_group_lost_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of {{ $labels.topic }} has lost messages because they overflowed, expired or had no route from the dead-letter exchange."

  - name: tolva-cluster
    rules:
      - alert: TolvaNoPrimary
        expr: tolva_cluster_has_primary == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach a primary, so it cannot serve clients."

      - alert: TolvaNodeUnreachable
        expr: tolva_cluster_nodes{role="unreachable"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $value }} of its cluster's nodes."

      - alert: TolvaNodeLagging
        expr: tolva_cluster_lag_bytes > 64 * 1024 * 1024 and deriv(tolva_cluster_lag_bytes[5m]) >= 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.peer }} is {{ $value | humanize1024 }}B behind the primary, and is not catching up."

      - alert: TolvaFailoversFrequent
        expr: changes(tolva_cluster_epoch[15m]) >= 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has seen {{ $value }} failovers in 15 minutes."

      - alert: TolvaUsersDiffer
        expr: tolva_cluster_nodes_with_other_users > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes have different users from {{ $labels.instance }}."
