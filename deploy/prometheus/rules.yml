# A deployment is the replicas that share `namespace` and `job`; either label may be absent.
groups:
  - name: streamer
    rules:
      - alert: StreamerIncidentsOpen
        expr: sum by (namespace, job) (streamer_incidents_open{kind="novelty"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "Streams with an open incident: {{ $value }}"
          runbook: The dashboard names the streams and features. See docs/runbook.md#streamerincidentsopen

      - alert: StreamerDriftsOpen
        expr: sum by (namespace, job) (streamer_incidents_open{kind="drift"}) > 0
        labels: {severity: info}
        annotations:
          summary: "Streams that have drifted: {{ $value }}"
          runbook: Plan an inspection, and reset a repaired machine. See docs/runbook.md#streamerdriftsopen

      - alert: StreamerSilencesOpen
        expr: sum by (namespace, job) (streamer_incidents_open{kind="silence"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "Streams or sensors that have stopped reporting: {{ $value }}"
          runbook: Check their power and network. See docs/runbook.md#streamersilencesopen

      - alert: StreamerManyIncidents
        # It takes the consumer group as a label, so that it joins the incidents' notification.
        expr: |
          sum by (namespace, job, group) (
            streamer_incidents_open{kind!="drift"}
            * on (namespace, job, instance) group_left (group) streamer_info
          ) >= 10
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} incidents are open at once: look for one cause"
          runbook: Check what the streams share. See docs/runbook.md#streamermanyincidents

      - alert: StreamerDown
        expr: |
          (
            group by (namespace, job) (last_over_time(streamer_info[6h]))
            unless group by (namespace, job) (streamer_info)
          )
          or on () absent(streamer_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica answers
          runbook: The last line of the log names the cause. See docs/runbook.md#streamerdown

      - alert: StreamerStalled
        expr: sum by (namespace, job, instance) (streamer_stalled_partitions) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Partitions that cannot make progress: {{ $value }}"
          runbook: /readyz names the topic and the cause. See docs/runbook.md#streamerstalled

      - alert: StreamerConsumerStalled
        # The last case is a restore that does not end: a partition has no lag series until it does.
        expr: |
          max by (namespace, job, instance) (time() - streamer_last_poll_timestamp_seconds) > 180
          or (
            sum by (namespace, job, instance) (streamer_lag_messages) > 0
            and sum by (namespace, job, instance) (increase(streamer_records_total[5m])) == 0
          )
          or (
            sum by (namespace, job, instance) (streamer_partitions) > 0
            unless sum by (namespace, job, instance) (streamer_partitions)
              <= count by (namespace, job, instance) (streamer_lag_messages)
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A replica has stopped reading
          runbook: Read its log, then restart it. See docs/runbook.md#streamerconsumerstalled

      - alert: StreamerCommitsFailing
        expr: |
          sum by (namespace, job, instance) (increase(streamer_commits_total{outcome="failed"}[10m])) > 0
          unless sum by (namespace, job, instance) (increase(streamer_commits_total{outcome="ok"}[10m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A replica cannot publish its events
          runbook: Check the brokers and the ACLs. See docs/runbook.md#streamercommitsfailing

      - alert: StreamerLagGrowing
        expr: |
          sum by (namespace, job) (streamer_lag_messages) > 1000
          and sum by (namespace, job) (streamer_lag_messages)
            > sum by (namespace, job) (streamer_lag_messages offset 10m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Input arrives faster than it is scored
          runbook: Add replicas, up to the number of partitions. See docs/runbook.md#streamerlaggrowing

      - alert: StreamerInputSilent
        # Any input is silent after two hours. One that was steady is silent after 20 minutes.
        # Steady is an hour with a record in every five minutes, or a shorter life of 8 minutes.
        expr: |
          (
            (
              sum by (namespace, job) (increase(streamer_records_total{outcome!="filtered"}[2h])) == 0
              and sum by (namespace, job) (streamer_records_total offset 2h)
            )
            or (
              sum by (namespace, job) (increase(streamer_records_total{outcome!="filtered"}[15m])) == 0
              and max_over_time(
                (
                  min_over_time(job:streamer_input_active:bool[1h:1m])
                  * sum_over_time(job:streamer_input_active:bool[1h:1m])
                )[3h:1m]
              ) >= 8
            )
          )
          unless sum by (namespace, job) (streamer_lag_messages) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No record has arrived for much longer than usual
          runbook: Check the producers and input.filter. See docs/runbook.md#streamerinputsilent

      - alert: StreamerDeadLetters
        expr: sum by (namespace, job, reason) (increase(streamer_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Messages are being set aside: {{ $labels.reason }}"
          runbook: Read the dead-letter topic. See docs/runbook.md#streamerdeadletters

      - alert: StreamerRecordsUnscored
        expr: |
          sum by (namespace, job) (rate(streamer_records_total{outcome=~"warming_up|dead_letter"}[15m]))
          / sum by (namespace, job) (rate(streamer_records_total{outcome!="filtered"}[15m])) > 0.5
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Most records get no score
          runbook: Use a coarser key, or give a history file. See docs/runbook.md#streamerrecordsunscored

      - alert: StreamerKeyLimitReached
        expr: |
          sum by (namespace, job) (rate(streamer_shared_model_records_total[15m]))
          / sum by (namespace, job) (rate(streamer_records_total{outcome=~"scored|warming_up"}[15m])) > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the records have no model of their own
          runbook: Raise keys.limit, or use a coarser key. See docs/runbook.md#streamerkeylimitreached

      - alert: StreamerKeysSplit
        # The second half sees what no replica can: one key on the partitions of several.
        expr: |
          sum by (namespace, job) (streamer_split_keys) > 0
          or count by (namespace, job) (
            count by (namespace, job, key) (
              group by (namespace, job, key, partition) (streamer_stream_score{key!="", key!="(shared)", key!~"@fleet.*"})
            ) > 1
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The input is not partitioned by input.key
          runbook: Give the messages that field as their Kafka key. See docs/runbook.md#streamerkeyssplit

      - alert: StreamerRefitsFailing
        expr: sum by (namespace, job) (increase(streamer_refits_total{outcome="failed"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A refit has failed, and its stream keeps the last model
          runbook: The log has the error. See docs/runbook.md#streamerrefitsfailing

      - alert: StreamerRefitsStale
        # With the default window.span, a model that fits is kept for 6 hours and 4,096 records.
        expr: |
          sum by (namespace, job) (increase(streamer_refits_total{outcome="ok"}[12h])) == 0
          and sum by (namespace, job) (increase(streamer_records_total{outcome="scored"}[12h]))
            > 8192 * sum by (namespace, job) (streamer_streams)
          and group by (namespace, job) (streamer_info offset 12h)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No model has been refitted for 12 hours, though records arrive
          runbook: Check that the records' time advances. See docs/runbook.md#streamerrefitsstale

      - alert: StreamerAlertDeliveryFailing
        expr: |
          sum by (namespace, job) (increase(streamer_alertmanager_requests_total{outcome!="ok"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Incidents do not reach an Alertmanager instance
          runbook: The log names the instance and the error. See docs/runbook.md#streameralertdeliveryfailing

  - name: streamer-input
    rules:
      - record: job:streamer_input_active:bool
        expr: sum by (namespace, job) (increase(streamer_records_total{outcome!="filtered"}[5m])) > bool 0
