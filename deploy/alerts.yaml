# Prometheus alert rules for one cluster, scraped as the job "raftwood". Name this file under rule_files.
groups:
  - name: raftwood-availability
    rules:
      - alert: RaftwoodBrokerDown
        expr: up{job="raftwood"} == 0 or raftwood_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Broker {{ $labels.instance }} is down, cut off from the others, or has a full disk."
      - alert: RaftwoodNotScraped
        expr: absent(raftwood_ready)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No broker gives metrics, so the other alerts cannot fire."
      - alert: RaftwoodPartitionsOffline
        expr: min(raftwood_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions cannot be written or read, since most of their replicas are gone."
      - alert: RaftwoodUnderMinInSync
        expr: sum(raftwood_under_min_in_sync_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions refuse writes at acks=all."
      - alert: RaftwoodNoController
        expr: max(raftwood_controller_has_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The controller has no leader, so topics, settings and users cannot be changed."
      - alert: RaftwoodUnderReplicated
        expr: sum(raftwood_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One more failure may take {{ $value }} partitions offline."
          description: "raftwood_out_of_sync_replicas names a broker that is up but behind."
      - alert: RaftwoodLeadersKeepChanging
        expr: sum(rate(raftwood_elections_total[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Leaders keep changing. Look at the network and at sync times."
      - alert: RaftwoodUpgradeUnfinished
        expr: count(count by (version) (raftwood_build_info)) > 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "The brokers run {{ $value }} different versions. 'raftwood cluster status' lists them."

  - name: raftwood-disks
    rules:
      - alert: RaftwoodReplicaDiverged
        expr: raftwood_diverged_offsets > 0
        labels: {severity: critical}
        annotations:
          summary: "Broker {{ $labels.broker }} has set aside records of {{ $labels.partition }} that the partition has lost."
      - alert: RaftwoodDiskFillingUp
        expr: predict_linear(raftwood_disk_free_bytes[1h], 6 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The disk of broker {{ $labels.broker }} will be full within six hours."
      - alert: RaftwoodSlowDisk
        expr: histogram_quantile(0.99, rate(raftwood_sync_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of broker {{ $labels.broker }} is slow or overloaded, and commits with it."

  - name: raftwood-tiering
    rules:
      - alert: RaftwoodUploadsStuck
        expr: raftwood_tiered_stuck_partitions > 0 or raftwood_store_usable == 0 or raftwood_tiered_upload_lag_seconds > 900
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Broker {{ $labels.broker }} cannot upload to the object store, or is far behind, so the disks fill. See raftwood cluster status."
      - alert: RaftwoodStoreReadsFail
        expr: rate(raftwood_store_errors_total{operation="read"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Broker {{ $labels.broker }} fails to read from the object store, so consumers of old records wait."
      - alert: RaftwoodStoreDamaged
        expr: increase(raftwood_store_damaged_reads_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The object store has given broker {{ $labels.broker }} bytes that fail their checksum."

  # Choose the two limits of 100,000 for your load.
  - name: raftwood-backlogs
    rules:
      - alert: RaftwoodConsumerLag
        expr: sum by (group, topic) (raftwood_consumer_lag_records) > 100000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has stopped, or cannot keep up with {{ $labels.topic }}."
      - alert: RaftwoodQueueDepth
        expr: sum by (group, topic) (raftwood_queue_depth_records) > 100000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The workers of {{ $labels.group }} have stopped, or cannot keep up with {{ $labels.topic }}."
      - alert: RaftwoodDeadLetters
        expr: delta((max by (group, topic) (raftwood_queue_dead_records))[10m:1m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Jobs of {{ $labels.group }} in {{ $labels.topic }} are becoming dead letters."
      - alert: RaftwoodJobsLost
        expr: delta((max by (group, topic) (raftwood_queue_lost_records))[10m:1m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Jobs in {{ $labels.topic }} were deleted before {{ $labels.group }} had finished them."
      - alert: RaftwoodQueueHoldsRetention
        expr: max by (group, topic) (raftwood_queue_retention_held_records) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.group }} is further behind than the retention.ms of {{ $labels.topic }}, so the topic grows."
      - alert: RaftwoodPreparedTransactionStuck
        expr: raftwood_prepared_transaction_age_seconds > 300
        labels: {severity: critical}
        annotations:
          summary: "A two-phase transaction on broker {{ $labels.broker }} has held consumers back for 5 minutes. See raftwood txn list --open."
      - alert: RaftwoodDelaysLate
        expr: histogram_quantile(0.99, rate(raftwood_delay_lateness_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Broker {{ $labels.broker }} releases delayed records more than a second late."
