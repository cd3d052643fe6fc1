# For `promtool test rules`. Each case has half an hour of samples, a minute apart, and lists all that fires at its end.

rule_files: [../../../tuning/alerts.yml]

tests:
  - name: a broker that is down or keeps restarting, and not one that restarted once
    interval: 1m
    input_series:
      - {series: 'up{job="tolva", instance="down"}', values: 0x30}
      - {series: 'up{job="tolva", instance="up"}', values: 1x30}
      - {series: 'up{job="other", instance="other"}', values: 0x30}
      - {series: 'tolva_uptime_seconds{instance="looping"}', values: 0+60x20 9 5 3 2+60x6}
      - {series: 'tolva_uptime_seconds{instance="once"}', values: 0+60x20 9+60x9}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TolvaDown", instance="down"}', value: 1}
          - {labels: '{alertname="TolvaRestarting", instance="looping"}', value: 1}

  - name: a full disk, and memory that stays high
    interval: 1m
    input_series:
      - {series: 'tolva_disk_full{instance="full"}', values: 0x29 1}
      - {series: 'tolva_disk_full{instance="mended"}', values: 1x20 0x9}
      - {series: 'tolva_clock_leap_seconds{instance="leapt"}', values: 0x29 315360000}
      - {series: 'tolva_clock_leap_seconds{instance="corrected"}', values: 315360000x5 0x24}
      - {series: 'tolva_memory_used_bytes{instance="high"}', values: 65x30}
      - {series: 'tolva_memory_used_bytes{instance="burst"}', values: 10x25 70x4}
      - {series: 'tolva_memory_budget_bytes{instance="high"}', values: 100x30}
      - {series: 'tolva_memory_budget_bytes{instance="burst"}', values: 100x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TolvaClockLeap", instance="leapt"}', value: 1}
          - {labels: '{alertname="TolvaDiskFull", instance="full"}', value: 1}
          - {labels: '{alertname="TolvaMemoryHigh", instance="high"}', value: 1}

  - name: a disk that stays nearly full, and a certificate that is about to expire
    interval: 1m
    input_series:
      - {series: 'tolva_disk_size_bytes{instance="low"}', values: 100x30}
      - {series: 'tolva_disk_free_bytes{instance="low"}', values: 10x30}
      - {series: 'tolva_disk_size_bytes{instance="brief"}', values: 100x30}
      - {series: 'tolva_disk_free_bytes{instance="brief"}', values: 50x28 10 10}
      - {series: 'tolva_certificate_expiry_time_seconds{instance="expiring"}', values: 86400x30}
      - {series: 'tolva_certificate_expiry_time_seconds{instance="expired"}', values: 60x30}
      - {series: 'tolva_certificate_expiry_time_seconds{instance="valid"}', values: 8640000x30}
      - {series: 'tolva_certificate_expiry_time_seconds{instance="plain"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TolvaCertificateExpiring", instance="expired"}', value: 1}
          - {labels: '{alertname="TolvaCertificateExpiring", instance="expiring"}', value: 1}
          - {labels: '{alertname="TolvaDiskLow", instance="low"}', value: 1}

  - name: partitions that stay fenced off, and not for a moment
    interval: 1m
    input_series:
      - {series: 'tolva_shard_fenced_partitions{instance="damaged", shard="0", core="0"}', values: 1x30}
      - {series: 'tolva_shard_fenced_partitions{instance="damaged", shard="1", core="1"}', values: 2x30}
      - {series: 'tolva_shard_fenced_partitions{instance="brief", shard="0", core="0"}', values: 0x29 1}
      - {series: 'tolva_shard_fenced_partitions{instance="fixed", shard="0", core="0"}', values: 1x20 0x9}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TolvaPartitionFenced", instance="damaged"}', value: 1}

  - name: slow syncs, and not quick ones or none
    interval: 1m
    input_series:
      - {series: 'tolva_sync_latency_seconds_bucket{tier="slow", le="0.1"}', values: 0+90x30}
      - {series: 'tolva_sync_latency_seconds_bucket{tier="slow", le="0.25"}', values: 0+100x30}
      - {series: 'tolva_sync_latency_seconds_bucket{tier="slow", le="+Inf"}', values: 0+100x30}
      - {series: 'tolva_sync_latency_seconds_bucket{tier="quick", le="0.1"}', values: 0+100x30}
      - {series: 'tolva_sync_latency_seconds_bucket{tier="quick", le="+Inf"}', values: 0+100x30}
      - {series: 'tolva_sync_latency_seconds_bucket{tier="idle", le="0.1"}', values: 0x30}
      - {series: 'tolva_sync_latency_seconds_bucket{tier="idle", le="+Inf"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, tier) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TolvaSyncSlow", tier="slow"}', value: 1}

  - name: a busy shard, and one that stalls
    interval: 1m
    input_series:
      - {series: 'tolva_shard_busy_seconds_total{core="0"}', values: 0+50x30}
      - {series: 'tolva_shard_busy_seconds_total{core="1"}', values: 0+30x30}
      - {series: 'tolva_shard_stalls_total{core="0"}', values: 0+1x30}
      - {series: 'tolva_shard_stalls_total{core="1"}', values: 0+60x30}
    promql_expr_test:
      - expr: count by (alertname, core) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TolvaShardBusy", core="0"}', value: 1}
          - {labels: '{alertname="TolvaShardStalling", core="1"}', value: 1}

  - name: an index that is short of memory now, and one that was
    interval: 1m
    input_series:
      - {series: 'tolva_shard_index_shortages_total{core="0"}', values: 0+600x30}
      - {series: 'tolva_shard_index_shortages_total{core="1"}', values: 0 600x29}
    promql_expr_test:
      - expr: count by (alertname, core) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TolvaIndexShortOfMemory", core="0"}', value: 1}

  - name: clients that are turned away now, and not long ago
    interval: 1m
    input_series:
      - {series: 'tolva_refused_connections_total{instance="now"}', values: 0x28 1 2}
      - {series: 'tolva_refused_connections_total{instance="before"}', values: 0 9x29}
      - {series: 'tolva_failed_logins_total{instance="now"}', values: 0+60x30}
      - {series: 'tolva_failed_logins_total{instance="before"}', values: 0 9x29}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TolvaConnectionsRefused", instance="now"}', value: 1}
          - {labels: '{alertname="TolvaLoginsFailing", instance="now"}', value: 1}

  - name: clients that stall, cause a panic or hold many delayed messages
    interval: 1m
    input_series:
      - {series: 'tolva_stalled_connections_total{instance="now"}', values: 0x28 1 2}
      - {series: 'tolva_stalled_connections_total{instance="before"}', values: 0 9x29}
      - {series: 'tolva_connection_panics_total{instance="now"}', values: 0x28 1 1}
      - {series: 'tolva_connection_panics_total{instance="before"}', values: 0 9x29}
      - {series: 'tolva_amqp_delayed_fill_ratio{instance="high"}', values: 0.9x30}
      - {series: 'tolva_amqp_delayed_fill_ratio{instance="low"}', values: 0.5x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TolvaClientsStalled", instance="now"}', value: 1}
          - {labels: '{alertname="TolvaConnectionPanics", instance="now"}', value: 1}
          - {labels: '{alertname="TolvaDelayedMessagesHigh", instance="high"}', value: 1}

  - name: a transaction in doubt, and backlogs that no scrape shows
    interval: 1m
    input_series:
      - {series: 'tolva_oldest_prepared_age_seconds{instance="doubt"}', values: 0+60x30}
      - {series: 'tolva_oldest_prepared_age_seconds{instance="brisk"}', values: 5x30}
      - {series: 'tolva_omitted_topics{instance="crowded", state="backlog"}', values: 7x30}
      - {series: 'tolva_omitted_topics{instance="idle", state="empty"}', values: 98000x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TolvaTransactionInDoubt", instance="doubt"}', value: 1}
          - {labels: '{alertname="TolvaBacklogsOmitted", instance="crowded"}', value: 1}

  - name: an old backlog, unless it is paused or is of dead letters
    interval: 1m
    input_series:
      - {series: 'tolva_group_oldest_visible_age_seconds{topic="stuck", group="default"}', values: 0+60x30}
      - {series: 'tolva_group_oldest_visible_age_seconds{topic="paused", group="default"}', values: 0+60x30}
      - {series: 'tolva_group_oldest_visible_age_seconds{topic="stuck.dlq", group="default"}', values: 0+60x30}
      - {series: 'tolva_group_oldest_visible_age_seconds{topic="brisk", group="default"}', values: 20x30}
      - {series: 'tolva_group_paused{topic="stuck", group="default"}', values: 0x30}
      - {series: 'tolva_group_paused{topic="paused", group="default"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, topic) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TolvaBacklogOld", topic="stuck"}', value: 1}
    alert_rule_test:
      - alertname: TolvaBacklogOld
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, topic: stuck, group: default}
            exp_annotations: {summary: "Group default of stuck has a message that has waited 30m 0s for delivery."}

  - name: producers and dead letters that stay blocked, and not for a moment
    interval: 1m
    input_series:
      - {series: 'tolva_topic_blocked_producers{topic="full"}', values: 3x30}
      - {series: 'tolva_topic_blocked_producers{topic="burst"}', values: 0x28 3 3}
      - {series: 'tolva_group_moving_messages{topic="full", group="default"}', values: 3x30}
      - {series: 'tolva_group_moving_messages{topic="burst", group="default"}', values: 0x28 3 3}
    promql_expr_test:
      - expr: count by (alertname, topic) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TolvaProducersBlocked", topic="full"}', value: 1}
          - {labels: '{alertname="TolvaDeadLetterQueueFull", topic="full"}', value: 1}

  - name: a topic that has its share of the disk, and not one that has been drained
    interval: 1m
    input_series:
      - {series: 'tolva_topic_disk_limited{topic="abandoned"}', values: 0x29 1}
      - {series: 'tolva_topic_disk_limited{topic="drained"}', values: 1x20 0x9}
    promql_expr_test:
      - expr: count by (alertname, topic) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TolvaTopicDiskLimited", topic="abandoned"}', value: 1}

  - name: many retries, and not a few or none
    interval: 1m
    input_series:
      - {series: 'tolva_group_retries_total{topic="failing", group="default"}', values: 0+10x30}
      - {series: 'tolva_group_acked_total{topic="failing", group="default"}', values: 0x30}
      - {series: 'tolva_group_retries_total{topic="sound", group="default"}', values: 0+10x30}
      - {series: 'tolva_group_acked_total{topic="sound", group="default"}', values: 0+100x30}
      - {series: 'tolva_group_retries_total{topic="idle", group="default"}', values: 0x30}
      - {series: 'tolva_group_acked_total{topic="idle", group="default"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, topic) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TolvaRetriesHigh", topic="failing"}', value: 1}

  - name: messages given up on or lost lately, and not long ago
    interval: 1m
    input_series:
      - {series: 'tolva_group_dead_lettered_total{topic="now", group="default"}', values: 0x25 1x4}
      - {series: 'tolva_group_dead_lettered_total{topic="before", group="default"}', values: 0 1x29}
      - {series: 'tolva_group_lost_total{topic="overflowing", group="default"}', values: 0x25 1x4}
      - {series: 'tolva_group_lost_total{topic="before", group="default"}', values: 0 1x29}
      - {series: 'tolva_group_lost_total{topic="delaying", group="default"}', values: 0x30}
      - {series: 'tolva_group_expired_total{topic="delaying", group="default"}', values: 0x25 1x4}
    promql_expr_test:
      - expr: count by (alertname, topic) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TolvaDeadLettering", topic="now"}', value: 1}
          - {labels: '{alertname="TolvaMessagesDropped", topic="overflowing"}', value: 1}

  - name: a cluster in trouble, and not one that has had a failover or is catching up
    interval: 1m
    input_series:
      - {series: 'tolva_cluster_has_primary{instance="alone"}', values: 1x20 0x9}
      - {series: 'tolva_cluster_has_primary{instance="electing"}', values: 1x29 0}
      - {series: 'tolva_cluster_nodes{instance="short", role="unreachable"}', values: 0x20 1x9}
      - {series: 'tolva_cluster_nodes{instance="restarting", role="unreachable"}', values: 0x28 1x1}
      - {series: 'tolva_cluster_nodes{instance="restarting", role="standby"}', values: 1x30}
      - {series: 'tolva_cluster_lag_bytes{instance="behind", peer="a:1"}', values: 100000000+1000000x30}
      - {series: 'tolva_cluster_lag_bytes{instance="copying", peer="a:1"}', values: 900000000-1000000x30}
      - {series: 'tolva_cluster_epoch{instance="flapping"}', values: 3x20 4+1x9}
      - {series: 'tolva_cluster_epoch{instance="rolled"}', values: 3x25 4 5 6x2}
      - {series: 'tolva_cluster_nodes_with_other_users{instance="forgotten"}', values: 0x15 1x14}
      - {series: 'tolva_cluster_nodes_with_other_users{instance="reloading"}', values: 0x28 1x1}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TolvaFailoversFrequent", instance="flapping"}', value: 1}
          - {labels: '{alertname="TolvaNoPrimary", instance="alone"}', value: 1}
          - {labels: '{alertname="TolvaNodeLagging", instance="behind"}', value: 1}
          - {labels: '{alertname="TolvaNodeUnreachable", instance="short"}', value: 1}
          - {labels: '{alertname="TolvaUsersDiffer", instance="forgotten"}', value: 1}
