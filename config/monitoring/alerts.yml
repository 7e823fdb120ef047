# Prometheus alert rules for keelmq. `node_id` is the broker group's name, as in RocketMQ.
# Try a change with: promtool test rules alerts_test.yml

groups:
  - name: keelmq-replication
    rules:
      - alert: KeelmqNodeDown
        expr: up{job="keelmq"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down, or still opening its store"

      - alert: KeelmqNoLeader
        expr: |
          max by (cluster, node_id) (
            keelmq_role{role=~"leader|master|single"} * ignoring (role) group_left keelmq_ready
          ) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node_id }} has no working leader, and takes no sends"

      - alert: KeelmqReplicaUnreachable
        expr: min by (cluster, node_id, replica) (keelmq_replica_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A node of {{ $labels.node_id }} does not hear from {{ $labels.replica }}"

      - alert: KeelmqReplicaLagging
        expr: max by (cluster, node_id, replica) (keelmq_replica_lag_bytes) > 64 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.replica }} of {{ $labels.node_id }} is over 64 MiB behind"

      - alert: KeelmqFrequentElections
        expr: max by (cluster, node_id) (increase(keelmq_elections_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node_id }} keeps changing its leader; look at its disks and network"

  - name: keelmq-storage
    rules:
      - alert: KeelmqDiskFilling
        # At 85%, by default, messages are deleted before they expire.
        expr: keelmq_disk_used_ratio > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is over 80% full"

      - alert: KeelmqDiskFull
        expr: keelmq_disk_full == 1
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} has no room for messages"

      - alert: KeelmqDiskHung
        expr: keelmq_disk_stall_seconds > 10
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} does not answer"

      - alert: KeelmqSlowSyncs
        expr: histogram_quantile(0.99, rate(keelmq_fsync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One sync in a hundred takes over 250 ms on {{ $labels.instance }}"

      - alert: KeelmqDamageRepaired
        expr: increase(keelmq_repairs_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has mended its {{ $labels.part }}; its disk may be failing"

      - alert: KeelmqDamageNotRepaired
        expr: increase(keelmq_repair_failures_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} could not mend its {{ $labels.part }}; its log names the file"

  - name: keelmq-clients
    rules:
      - alert: KeelmqSendsFailing
        expr: sum by (cluster, node_id) (rate(keelmq_send_failures_total[5m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node_id }} fails more than one send a second"

      - alert: KeelmqConsumerLagging
        expr: |
          max by (cluster, node_id, consumer_group, topic) (
            rocketmq_consumer_lag_latency_milliseconds{is_system="false", topic!~"%DLQ%.*"}
          ) > 10 * 60 * 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer_group }} is over ten minutes behind in {{ $labels.topic }}"

      - alert: KeelmqDeadLetters
        # A series starts with its first dead letter, which increase() alone would miss.
        expr: |
          sum by (cluster, node_id, consumer_group) (
            (rocketmq_send_to_dlq_messages_total unless rocketmq_send_to_dlq_messages_total offset 15m)
            or increase(rocketmq_send_to_dlq_messages_total[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer_group }} has new dead letters"
