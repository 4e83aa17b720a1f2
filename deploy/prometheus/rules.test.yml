# promtool test rules deploy/prometheus/rules.test.yml
# Each case is quiet, then fires, then clears.
rule_files: [rules.yml]

tests:
  - name: incidents on two replicas make one alert
    interval: 1m
    input_series:
      - series: streamer_incidents_open{job="s",instance="a",kind="novelty"}
        values: 0x4 1x4 0x4
      - series: streamer_incidents_open{job="s",instance="b",kind="novelty"}
        values: 0x4 2x4 0x4
      - series: streamer_incidents_open{job="s",instance="a",kind="drift"}
        values: 9x14
    alert_rule_test:
      - {eval_time: 4m, alertname: StreamerIncidentsOpen}
      - eval_time: 6m
        alertname: StreamerIncidentsOpen
        exp_alerts:
          - exp_labels: {job: s, severity: warning}
            exp_annotations:
              summary: "Streams with an open incident: 3"
              runbook: The dashboard names the streams and features. See docs/runbook.md#streamerincidentsopen
      - {eval_time: 11m, alertname: StreamerIncidentsOpen}

  - name: a stream drifts
    interval: 1m
    input_series:
      - series: streamer_incidents_open{job="s",instance="a",kind="drift"}
        values: 0x4 1x4 0x4
      - series: streamer_incidents_open{job="s",instance="a",kind="novelty"}
        values: 3x14
    alert_rule_test:
      - {eval_time: 4m, alertname: StreamerDriftsOpen}
      - eval_time: 8m
        alertname: StreamerDriftsOpen
        exp_alerts:
          - exp_labels: {job: s, severity: info}
            exp_annotations:
              summary: "Streams that have drifted: 1"
              runbook: Plan an inspection, and reset a repaired machine. See docs/runbook.md#streamerdriftsopen
      - {eval_time: 11m, alertname: StreamerDriftsOpen}

  - name: a sensor stops
    interval: 1m
    input_series:
      - series: streamer_incidents_open{job="s",instance="a",kind="silence"}
        values: 0x4 1x4 0x4
      - series: streamer_incidents_open{job="s",instance="a",kind="novelty"}
        values: 3x14
    alert_rule_test:
      - {eval_time: 4m, alertname: StreamerSilencesOpen}
      - eval_time: 8m
        alertname: StreamerSilencesOpen
        exp_alerts:
          - exp_labels: {job: s, severity: warning}
            exp_annotations:
              summary: "Streams or sensors that have stopped reporting: 1"
              runbook: Check their power and network. See docs/runbook.md#streamersilencesopen
      - {eval_time: 11m, alertname: StreamerSilencesOpen}

  - name: one cause reaches the streams of two replicas, among old drifts
    interval: 1m
    input_series:
      - series: streamer_incidents_open{job="s",instance="a",kind="novelty"}
        values: 2x4 8x4 2x4
      - series: streamer_incidents_open{job="s",instance="b",kind="silence"}
        values: 0x4 7x4 0x4
      - series: streamer_incidents_open{job="s",instance="a",kind="drift"}
        values: 40x14
      - series: streamer_info{job="s",instance="a",group="plant"}
        values: 1x14
      - series: streamer_info{job="s",instance="b",group="plant"}
        values: 1x14
    alert_rule_test:
      - {eval_time: 4m, alertname: StreamerManyIncidents}
      - eval_time: 8m
        alertname: StreamerManyIncidents
        exp_alerts:
          - exp_labels: {job: s, group: plant, severity: critical}
            exp_annotations:
              summary: "15 incidents are open at once: look for one cause"
              runbook: Check what the streams share. See docs/runbook.md#streamermanyincidents
      - {eval_time: 11m, alertname: StreamerManyIncidents}

  - name: a partition stalls for a moment, and then for longer
    interval: 1m
    input_series:
      - series: streamer_stalled_partitions{job="s",instance="a"}
        values: 0 0 0 1 0 1x4 0x4
    alert_rule_test:
      - {eval_time: 4m, alertname: StreamerStalled}
      - eval_time: 8m
        alertname: StreamerStalled
        exp_alerts:
          - exp_labels: {job: s, instance: a, severity: critical}
            exp_annotations:
              summary: "Partitions that cannot make progress: 1"
              runbook: /readyz names the topic and the cause. See docs/runbook.md#streamerstalled
      - {eval_time: 11m, alertname: StreamerStalled}

  - name: one deployment vanishes beside another, and comes back
    interval: 1m
    input_series:
      - series: streamer_info{job="s"}
        values: 1x9 stale _x18 1x10
      - series: streamer_info{job="other"}
        values: 1x40
    alert_rule_test:
      - {eval_time: 13m, alertname: StreamerDown}
      - eval_time: 16m
        alertname: StreamerDown
        exp_alerts:
          - exp_labels: {job: s, severity: critical}
            exp_annotations:
              summary: No replica answers
              runbook: The last line of the log names the cause. See docs/runbook.md#streamerdown
      - {eval_time: 31m, alertname: StreamerDown}

  - name: no replica has ever been scraped
    interval: 1m
    input_series:
      - series: streamer_info{job="s"}
        values: _x10 1x10
    alert_rule_test:
      - {eval_time: 3m, alertname: StreamerDown}
      - eval_time: 7m
        alertname: StreamerDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica answers
              runbook: The last line of the log names the cause. See docs/runbook.md#streamerdown
      - {eval_time: 12m, alertname: StreamerDown}

  - name: the poll loop stands still
    interval: 1m
    input_series:
      - series: streamer_last_poll_timestamp_seconds{job="s",instance="a"}
        values: 0+60x9 540x14 1500+60x10
    alert_rule_test:
      - {eval_time: 12m, alertname: StreamerConsumerStalled}
      - eval_time: 20m
        alertname: StreamerConsumerStalled
        exp_alerts:
          - exp_labels: {job: s, instance: a, severity: critical}
            exp_annotations:
              summary: A replica has stopped reading
              runbook: Read its log, then restart it. See docs/runbook.md#streamerconsumerstalled
      - {eval_time: 26m, alertname: StreamerConsumerStalled}

  - name: the loop turns but leaves waiting input unread, while an idle replica is fine
    interval: 1m
    input_series:
      - series: streamer_lag_messages{job="s",instance="a",partition="0"}
        values: 50x40
      - series: streamer_records_total{job="s",outcome="scored",instance="a"}
        values: 0+100x9 900x19 1000+100x10
      - series: streamer_lag_messages{job="s",instance="b",partition="1"}
        values: 0x40
      - series: streamer_records_total{job="s",outcome="scored",instance="b"}
        values: 7x40
    alert_rule_test:
      - {eval_time: 12m, alertname: StreamerConsumerStalled}
      - eval_time: 25m
        alertname: StreamerConsumerStalled
        exp_alerts:
          - exp_labels: {job: s, instance: a, severity: critical}
            exp_annotations:
              summary: A replica has stopped reading
              runbook: Read its log, then restart it. See docs/runbook.md#streamerconsumerstalled
      - {eval_time: 32m, alertname: StreamerConsumerStalled}

  - name: one of two partitions takes long to restore
    interval: 1m
    input_series:
      - series: streamer_partitions{job="s",instance="a"}
        values: 2x30
      - series: streamer_lag_messages{job="s",instance="a",partition="0"}
        values: 0x30
      - series: streamer_lag_messages{job="s",instance="a",partition="1"}
        values: _x15 0x15
      - series: streamer_partitions{job="s",instance="standby"}
        values: 0x30
    alert_rule_test:
      - {eval_time: 3m, alertname: StreamerConsumerStalled}
      - eval_time: 10m
        alertname: StreamerConsumerStalled
        exp_alerts:
          - exp_labels: {job: s, instance: a, severity: critical}
            exp_annotations:
              summary: A replica has stopped reading
              runbook: Read its log, then restart it. See docs/runbook.md#streamerconsumerstalled
      - {eval_time: 17m, alertname: StreamerConsumerStalled}

  - name: commits fail among successes, and then none succeeds
    interval: 1m
    input_series:
      - series: streamer_commits_total{job="s",instance="a",outcome="failed"}
        values: 0+1x50
      - series: streamer_commits_total{job="s",instance="a",outcome="ok"}
        values: 0+10x19 190x19 200+10x10
    alert_rule_test:
      - {eval_time: 19m, alertname: StreamerCommitsFailing}
      - eval_time: 36m
        alertname: StreamerCommitsFailing
        exp_alerts:
          - exp_labels: {job: s, instance: a, severity: critical}
            exp_annotations:
              summary: A replica cannot publish its events
              runbook: Check the brokers and the ACLs. See docs/runbook.md#streamercommitsfailing
      - {eval_time: 42m, alertname: StreamerCommitsFailing}

  - name: lag is large and level, then grows, then is worked off
    interval: 1m
    input_series:
      - series: streamer_lag_messages{job="s",partition="0"}
        values: 5000x29 6000+1000x29 30000-1000x29
    alert_rule_test:
      - {eval_time: 29m, alertname: StreamerLagGrowing}
      - {eval_time: 40m, alertname: StreamerLagGrowing}
      - eval_time: 50m
        alertname: StreamerLagGrowing
        exp_alerts:
          - exp_labels: {job: s, severity: warning}
            exp_annotations:
              summary: Input arrives faster than it is scored
              runbook: Add replicas, up to the number of partitions. See docs/runbook.md#streamerlaggrowing
      - {eval_time: 70m, alertname: StreamerLagGrowing}

  - name: only filtered records arrive for a while
    interval: 1m
    input_series:
      - series: streamer_records_total{job="s",outcome="scored"}
        values: 0+60x9 540x29 600+60x10
      - series: streamer_records_total{job="s",outcome="filtered"}
        values: 0+60x50
      - series: streamer_lag_messages{job="s",partition="0"}
        values: 3x50
    alert_rule_test:
      - {eval_time: 20m, alertname: StreamerInputSilent}
      - eval_time: 32m
        alertname: StreamerInputSilent
        exp_alerts:
          - exp_labels: {job: s, severity: warning}
            exp_annotations:
              summary: No record has arrived for much longer than usual
              runbook: Check the producers and input.filter. See docs/runbook.md#streamerinputsilent
      - {eval_time: 42m, alertname: StreamerInputSilent}

  - name: a record every 30 minutes is never silence, until the records stop
    interval: 1m
    input_series:
      - series: streamer_records_total{job="s",outcome="scored"}
        values: 0x29 1x29 2x29 3x29 4x29 5x29 6x29 7x29 8x29 9x29 9x129 10x10
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="StreamerInputSilent"}[6h])
        eval_time: 6h
    alert_rule_test:
      - eval_time: 7h
        alertname: StreamerInputSilent
        exp_alerts:
          - exp_labels: {job: s, severity: warning}
            exp_annotations:
              summary: No record has arrived for much longer than usual
              runbook: Check the producers and input.filter. See docs/runbook.md#streamerinputsilent
      - {eval_time: 7h15m, alertname: StreamerInputSilent}

  - name: a steady input that stops is silent without a break
    interval: 1m
    input_series:
      - series: streamer_records_total{job="s",outcome="scored"}
        values: 0+60x120 7200x400
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="StreamerInputSilent",alertstate="firing"}[359m30s])
        eval_time: 8h21m
        exp_samples:
          - labels: '{alertname="StreamerInputSilent",alertstate="firing",job="s",severity="warning"}'
            value: 360
    alert_rule_test:
      - {eval_time: 2h15m, alertname: StreamerInputSilent}

  - name: a backlog that is not read is a stall, not silence
    interval: 1m
    input_series:
      - series: streamer_records_total{job="s",outcome="scored"}
        values: 540x40
      - series: streamer_lag_messages{job="s",partition="0"}
        values: 50000x40
    alert_rule_test:
      - {eval_time: 32m, alertname: StreamerInputSilent}

  - name: one message is set aside
    interval: 1m
    input_series:
      - series: streamer_dead_letters_total{job="s",reason="malformed"}
        values: 0x9 1x30
    alert_rule_test:
      - {eval_time: 9m, alertname: StreamerDeadLetters}
      - eval_time: 11m
        alertname: StreamerDeadLetters
        exp_alerts:
          - exp_labels: {job: s, reason: malformed, severity: warning}
            exp_annotations:
              summary: "Messages are being set aside: malformed"
              runbook: Read the dead-letter topic. See docs/runbook.md#streamerdeadletters
      - {eval_time: 27m, alertname: StreamerDeadLetters}

  - name: the warm-up goes on for hours, among many filtered records
    interval: 1m
    input_series:
      - series: streamer_records_total{job="s",outcome="warming_up"}
        values: 0+90x119 10710x40
      - series: streamer_records_total{job="s",outcome="scored"}
        values: 0+10x160
      - series: streamer_records_total{job="s",outcome="filtered"}
        values: 0+1000x160
    alert_rule_test:
      - {eval_time: 50m, alertname: StreamerRecordsUnscored}
      - eval_time: 70m
        alertname: StreamerRecordsUnscored
        exp_alerts:
          - exp_labels: {job: s, severity: warning}
            exp_annotations:
              summary: Most records get no score
              runbook: Use a coarser key, or give a history file. See docs/runbook.md#streamerrecordsunscored
      - {eval_time: 140m, alertname: StreamerRecordsUnscored}

  - name: a fifth of the records go to the shared model for an hour
    interval: 1m
    input_series:
      - series: streamer_shared_model_records_total{job="s"}
        values: 0+5x59 315+20x59 1495x30
      - series: streamer_records_total{job="s",outcome="scored"}
        values: 0+100x150
    alert_rule_test:
      - {eval_time: 59m, alertname: StreamerKeyLimitReached}
      - eval_time: 110m
        alertname: StreamerKeyLimitReached
        exp_alerts:
          - exp_labels: {job: s, severity: warning}
            exp_annotations:
              summary: Over a tenth of the records have no model of their own
              runbook: Raise keys.limit, or use a coarser key. See docs/runbook.md#streamerkeylimitreached
      - {eval_time: 140m, alertname: StreamerKeyLimitReached}

  - name: a replica finds split keys
    interval: 1m
    input_series:
      - series: streamer_split_keys{job="s"}
        values: 0x9 4x19 0x10
    alert_rule_test:
      - {eval_time: 20m, alertname: StreamerKeysSplit}
      - eval_time: 27m
        alertname: StreamerKeysSplit
        exp_alerts:
          - exp_labels: {job: s, severity: warning}
            exp_annotations:
              summary: The input is not partitioned by input.key
              runbook: Give the messages that field as their Kafka key. See docs/runbook.md#streamerkeyssplit
      - {eval_time: 31m, alertname: StreamerKeysSplit}

  - name: a key is on the partitions of two replicas, as unkeyed, shared and fleet streams may be
    interval: 1m
    input_series:
      - series: streamer_stream_score{job="s",instance="a",partition="0",key="pump"}
        values: 0.5x50
      - series: streamer_stream_score{job="s",instance="b",partition="1",key="pump"}
        values: _x20 0.5x19 stale
      - series: streamer_stream_score{job="s",instance="a",partition="0",key="(shared)"}
        values: 0.5x50
      - series: streamer_stream_score{job="s",instance="b",partition="1",key="(shared)"}
        values: 0.5x50
      - series: streamer_stream_score{job="s",instance="a",partition="0",key="@fleet"}
        values: 0.5x50
      - series: streamer_stream_score{job="s",instance="b",partition="1",key="@fleet"}
        values: 0.5x50
      - series: streamer_stream_score{job="s",instance="a",partition="0"}
        values: 0.5x50
      - series: streamer_stream_score{job="s",instance="b",partition="1"}
        values: 0.5x50
    alert_rule_test:
      - {eval_time: 19m, alertname: StreamerKeysSplit}
      - eval_time: 37m
        alertname: StreamerKeysSplit
        exp_alerts:
          - exp_labels: {job: s, severity: warning}
            exp_annotations:
              summary: The input is not partitioned by input.key
              runbook: Give the messages that field as their Kafka key. See docs/runbook.md#streamerkeyssplit
      - {eval_time: 41m, alertname: StreamerKeysSplit}

  - name: one refit fails
    interval: 1m
    input_series:
      - series: streamer_refits_total{job="s",outcome="failed"}
        values: 0x9 1x70
      - series: streamer_refits_total{job="s",outcome="ok"}
        values: 0+1x80
    alert_rule_test:
      - {eval_time: 9m, alertname: StreamerRefitsFailing}
      - eval_time: 11m
        alertname: StreamerRefitsFailing
        exp_alerts:
          - exp_labels: {job: s, severity: warning}
            exp_annotations:
              summary: A refit has failed, and its stream keeps the last model
              runbook: The log has the error. See docs/runbook.md#streamerrefitsfailing
      - {eval_time: 72m, alertname: StreamerRefitsFailing}

  - name: refits stop on a busy stream, while a slow one is not yet due
    interval: 5m
    input_series:
      - series: streamer_info{job="s"}
        values: 1x300
      - series: streamer_streams{job="s",state="normal"}
        values: 1x300
      - series: streamer_records_total{job="s",outcome="scored"}
        values: 0+5000x300
      - series: streamer_refits_total{job="s",outcome="ok"}
        values: 3x239 4x60
      - series: streamer_info{job="slow"}
        values: 1x300
      - series: streamer_streams{job="slow",state="normal"}
        values: 1x300
      - series: streamer_records_total{job="slow",outcome="scored"}
        values: 0+5x300
      - series: streamer_refits_total{job="slow",outcome="ok"}
        values: 3x300
    alert_rule_test:
      - {eval_time: 10h, alertname: StreamerRefitsStale}
      - eval_time: 14h
        alertname: StreamerRefitsStale
        exp_alerts:
          - exp_labels: {job: s, severity: warning}
            exp_annotations:
              summary: No model has been refitted for 12 hours, though records arrive
              runbook: Check that the records' time advances. See docs/runbook.md#streamerrefitsstale
      - {eval_time: 22h, alertname: StreamerRefitsStale}

  - name: an Alertmanager instance is away for a while
    interval: 1m
    input_series:
      - series: streamer_alertmanager_requests_total{job="s",outcome="failed"}
        values: 0x19 6+6x19 120x20
      - series: streamer_alertmanager_requests_total{job="s",outcome="ok"}
        values: 0+1x60
    alert_rule_test:
      - {eval_time: 19m, alertname: StreamerAlertDeliveryFailing}
      - {eval_time: 25m, alertname: StreamerAlertDeliveryFailing}
      - eval_time: 35m
        alertname: StreamerAlertDeliveryFailing
        exp_alerts:
          - exp_labels: {job: s, severity: warning}
            exp_annotations:
              summary: Incidents do not reach an Alertmanager instance
              runbook: The log names the instance and the error. See docs/runbook.md#streameralertdeliveryfailing
      - {eval_time: 47m, alertname: StreamerAlertDeliveryFailing}
