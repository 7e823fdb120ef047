# promtool test rules alerts_test.yml

rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: every alert fires for the sick group, and none for the sound one
    interval: 1m
    input_series:
      - {series: 'up{job="keelmq", instance="sick"}', values: 0x30}
      - {series: 'up{job="keelmq", instance="sound"}', values: 1x30}
      # A leader that has been cut off still has its role.
      - {series: 'keelmq_role{node_id="sick", instance="a", role="leader"}', values: 1x30}
      - {series: 'keelmq_role{node_id="sick", instance="a", role="single"}', values: 0x30}
      - {series: 'keelmq_ready{node_id="sick", instance="a"}', values: 0x30}
      - {series: 'keelmq_role{node_id="sound", instance="b", role="leader"}', values: 1x30}
      - {series: 'keelmq_ready{node_id="sound", instance="b"}', values: 1x30}
      - {series: 'keelmq_role{node_id="sound", instance="c", role="leader"}', values: 0x30}
      - {series: 'keelmq_ready{node_id="sound", instance="c"}', values: 1x30}
      - {series: 'keelmq_replica_up{node_id="sick"}', values: 0x30}
      - {series: 'keelmq_replica_up{node_id="sound"}', values: 1x29 0}
      - {series: 'keelmq_replica_lag_bytes{node_id="sick"}', values: 70000000x30}
      - {series: 'keelmq_replica_lag_bytes{node_id="sound"}', values: 60000000x30}
      - {series: 'keelmq_elections_total{node_id="sick"}', values: 1+1x30}
      - {series: 'keelmq_elections_total{node_id="sound"}', values: 1x25 2 3 4 4 4}
      - {series: 'keelmq_disk_used_ratio{node_id="sick"}', values: 0.81x30}
      - {series: 'keelmq_disk_used_ratio{node_id="sound"}', values: 0.79x30}
      - {series: 'keelmq_disk_full{node_id="sick"}', values: 1x30}
      - {series: 'keelmq_disk_full{node_id="sound"}', values: 0x30}
      - {series: 'keelmq_disk_stall_seconds{node_id="sick"}', values: 11x30}
      - {series: 'keelmq_disk_stall_seconds{node_id="sound"}', values: 0.3x30}
      - {series: 'keelmq_fsync_duration_seconds_bucket{node_id="sick", le="0.25"}', values: 0+95x30}
      - {series: 'keelmq_fsync_duration_seconds_bucket{node_id="sick", le="0.5"}', values: 0+100x30}
      - {series: 'keelmq_fsync_duration_seconds_bucket{node_id="sick", le="+Inf"}', values: 0+100x30}
      - {series: 'keelmq_fsync_duration_seconds_bucket{node_id="sound", le="0.25"}', values: 0+999x30}
      - {series: 'keelmq_fsync_duration_seconds_bucket{node_id="sound", le="0.5"}', values: 0+1000x30}
      - {series: 'keelmq_fsync_duration_seconds_bucket{node_id="sound", le="+Inf"}', values: 0+1000x30}
      - {series: 'keelmq_repairs_total{node_id="sick"}', values: 0x20 1x9}
      - {series: 'keelmq_repairs_total{node_id="sound"}', values: 0x30}
      - {series: 'keelmq_repair_failures_total{node_id="sick"}', values: 0x20 1x9}
      - {series: 'keelmq_repair_failures_total{node_id="sound"}', values: 0x30}
      - {series: 'keelmq_send_failures_total{node_id="sick"}', values: 0+120x30}
      - {series: 'keelmq_send_failures_total{node_id="sound"}', values: 0+1x30}
      - {series: 'rocketmq_consumer_lag_latency_milliseconds{node_id="sick", is_system="false"}', values: 700000x30}
      - {series: 'rocketmq_consumer_lag_latency_milliseconds{node_id="sound", is_system="false"}', values: 5000x30}
      - {series: 'rocketmq_consumer_lag_latency_milliseconds{node_id="sound", is_system="false", topic="%DLQ%G"}', values: 700000x30}
      - {series: 'rocketmq_send_to_dlq_messages_total{node_id="sick"}', values: _x25 1x5}
      - {series: 'rocketmq_send_to_dlq_messages_total{node_id="sound"}', values: 7x30}
    promql_expr_test:
      - eval_time: 30m
        expr: sum by (alertname) (ALERTS{alertstate="firing", node_id!="sound", instance!="sound"})
        exp_samples:
          - {value: 1, labels: '{alertname="KeelmqNodeDown"}'}
          - {value: 1, labels: '{alertname="KeelmqNoLeader"}'}
          - {value: 1, labels: '{alertname="KeelmqReplicaUnreachable"}'}
          - {value: 1, labels: '{alertname="KeelmqReplicaLagging"}'}
          - {value: 1, labels: '{alertname="KeelmqFrequentElections"}'}
          - {value: 1, labels: '{alertname="KeelmqDiskFilling"}'}
          - {value: 1, labels: '{alertname="KeelmqDiskFull"}'}
          - {value: 1, labels: '{alertname="KeelmqDiskHung"}'}
          - {value: 1, labels: '{alertname="KeelmqSlowSyncs"}'}
          - {value: 1, labels: '{alertname="KeelmqDamageRepaired"}'}
          - {value: 1, labels: '{alertname="KeelmqDamageNotRepaired"}'}
          - {value: 1, labels: '{alertname="KeelmqSendsFailing"}'}
          - {value: 1, labels: '{alertname="KeelmqConsumerLagging"}'}
          - {value: 1, labels: '{alertname="KeelmqDeadLetters"}'}
      - eval_time: 30m
        expr: count(ALERTS{alertstate="firing"})
        exp_samples: [{value: 14, labels: "{}"}]
