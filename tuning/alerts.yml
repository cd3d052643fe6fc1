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
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: TolvaRestarting
        expr: resets(tolva_uptime_seconds[15m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 15 minutes."

      - alert: TolvaDiskFull
        expr: tolva_disk_full == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses publishes because its disk is full."

      - alert: TolvaPartitionFenced
        expr: sum without (shard, core) (tolva_shard_fenced_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} partitions with a segment that it cannot read."

      # It has no `for`: expiry is paused for only ten minutes.
      - alert: TolvaClockLeap
        expr: tolva_clock_leap_seconds > 0
        labels: {severity: critical}
        annotations:
          summary: "The clock of {{ $labels.instance }} has leapt {{ $value | humanizeDuration }} forward."

      # Producers are held back from about two thirds.
      - alert: TolvaMemoryHigh
        expr: tolva_memory_used_bytes / tolva_memory_budget_bytes > 0.6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory budget."

      - alert: TolvaIndexShortOfMemory
        expr: rate(tolva_shard_index_shortages_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Core {{ $labels.core }} of {{ $labels.instance }} has no memory to index a backlog."

      - alert: TolvaSyncSlow
        expr: histogram_quantile(0.99, rate(tolva_sync_latency_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Tier {{ $labels.tier }} waits {{ $value | humanizeDuration }} for the disk at the 99th percentile."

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
          summary: "Core {{ $labels.core }} of {{ $labels.instance }} stalls {{ $value | humanize }} times a second."

      - alert: TolvaConnectionsRefused
        expr: increase(tolva_refused_connections_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at its limit of connections, or has no memory for more."

      - alert: TolvaClientsStalled
        expr: increase(tolva_stalled_connections_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has closed stalled connections to free their memory."

      - alert: TolvaConnectionPanics
        expr: increase(tolva_connection_panics_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A bug in {{ $labels.instance }} has ended a connection or a request."

      - alert: TolvaDelayedMessagesHigh
        expr: tolva_amqp_delayed_fill_ratio > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A user of {{ $labels.instance }} holds {{ $value | humanizePercentage }} of its limit of delayed messages."

      - alert: TolvaLoginsFailing
        expr: rate(tolva_failed_logins_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is given wrong secrets {{ $value | humanize }} times a second."

      - alert: TolvaTransactionInDoubt
        expr: tolva_oldest_prepared_age_seconds > 600
        labels: {severity: warning}
        annotations:
          summary: "A transaction on {{ $labels.instance }} has been prepared for {{ $value | humanizeDuration }}."

      - alert: TolvaBacklogsOmitted
        expr: tolva_omitted_topics{state="backlog"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} topics with a backlog are left out of scrapes, so no alert covers them."

  - name: tolva-topics
    rules:
      # Dead letters are meant to wait, and so is a paused group.
      - alert: TolvaBacklogOld
        expr: tolva_group_oldest_visible_age_seconds{topic!~".+[.]dlq"} > 300 unless tolva_group_paused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }}, group {{ $labels.group }}, has a message that has waited {{ $value | humanizeDuration }}."

      - alert: TolvaProducersBlocked
        expr: tolva_topic_blocked_producers > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.topic }} holds back its producers."

      - alert: TolvaTopicDiskLimited
        expr: tolva_topic_disk_limited == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.topic }} refuses publishes because it has its share of a nearly full disk."

      - alert: TolvaRetriesHigh
        expr: rate(tolva_group_retries_total[5m]) > rate(tolva_group_acked_total[5m]) / 4
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }}, group {{ $labels.group }}, fails over a fifth of its attempts."

      - alert: TolvaDeadLettering
        expr: increase(tolva_group_dead_lettered_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }}, group {{ $labels.group }}, has given up on messages."

      - alert: TolvaDeadLetterQueueFull
        expr: tolva_group_moving_messages > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }}, group {{ $labels.group }}, has {{ $value }} messages that their next queue has no room for."

      - alert: TolvaMessagesDropped
        expr: increase(tolva_group_lost_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }}, group {{ $labels.group }}, has lost messages to overflow or expiry, or its dead-letter exchange has no route."

  - name: tolva-cluster
    rules:
      - alert: TolvaNoPrimary
        expr: tolva_cluster_has_primary == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reaches no primary, and so serves no client."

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
          summary: "{{ $labels.peer }} lacks {{ $value | humanize1024 }}B, and is not catching up."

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
          summary: "{{ $value }} nodes have other users than {{ $labels.instance }}."
