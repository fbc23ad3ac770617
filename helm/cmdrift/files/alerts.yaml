# Alert rules for Prometheus 2.42 or later. Each gives one alert a topic.
# They select the scrape job named cmdrift; the chart puts its release's job in that place.
groups:
  - name: cmdrift-model
    rules:
      # One confirmed change is enough, at any rate. increase() misses what was counted before a
      # series' first scrape, after a restart that reaches the old count, or while scrapes failed.
      # So a young process counts in full. So does a count that Prometheus had not seen 15 minutes
      # ago, unless it is Prometheus that is new.
      - alert: CmdriftConceptChange
        expr: |
          sum by (topic) (
            increase(cmdrift_episodes_total{job="cmdrift", kind="change", status="confirmed"}[15m]) > 0
            or cmdrift_episodes_total{job="cmdrift", kind="change", status="confirmed"} > 0
              and on (instance) time() - process_start_time_seconds{job="cmdrift"} < 15 * 60
            or cmdrift_episodes_total{job="cmdrift", kind="change", status="confirmed"} > 0
              unless cmdrift_episodes_total{job="cmdrift", kind="change", status="confirmed"}
                == last_over_time(cmdrift_episodes_total{job="cmdrift", kind="change", status="confirmed"}[1d] offset 15m)
              and on () max_over_time(up{job="cmdrift"}[1d] offset 15m) == 1
          )
        keep_firing_for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The labels' meaning changed on {{ $labels.topic }}."
          runbook_url: docs/runbook.md#cmdriftconceptchange

      # Counted as above.
      - alert: CmdriftHarmfulExtension
        expr: |
          sum by (topic) (
            increase(cmdrift_harmful_extensions_total{job="cmdrift"}[15m]) > 0
            or cmdrift_harmful_extensions_total{job="cmdrift"} > 0
              and on (instance) time() - process_start_time_seconds{job="cmdrift"} < 15 * 60
            or cmdrift_harmful_extensions_total{job="cmdrift"} > 0
              unless cmdrift_harmful_extensions_total{job="cmdrift"}
                == last_over_time(cmdrift_harmful_extensions_total{job="cmdrift"}[1d] offset 15m)
              and on () max_over_time(up{job="cmdrift"}[1d] offset 15m) == 1
          )
        keep_firing_for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The model fails on some inputs of {{ $labels.topic }}, and the cause can't be told."
          runbook_url: docs/runbook.md#cmdriftharmfulextension

      - alert: CmdriftAccuracyDrop
        expr: |
          sum by (topic) (sum_over_time(cmdrift_accuracy_ratio{job="cmdrift"}[1d] offset 30m))
            / sum by (topic) (count_over_time(cmdrift_accuracy_ratio{job="cmdrift"}[1d] offset 30m))
          - avg by (topic) (avg_over_time(cmdrift_accuracy_ratio{job="cmdrift"}[10m]))
          > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "cmdrift's accuracy on {{ $labels.topic }} is {{ $value | humanizePercentage }} below the last day's."
          runbook_url: docs/runbook.md#cmdriftaccuracydrop

      - alert: CmdriftUserAccuracyDrop
        expr: |
          sum by (topic) (sum_over_time(cmdrift_user_accuracy_ratio{job="cmdrift"}[1d] offset 30m))
            / sum by (topic) (count_over_time(cmdrift_user_accuracy_ratio{job="cmdrift"}[1d] offset 30m))
          - avg by (topic) (avg_over_time(cmdrift_user_accuracy_ratio{job="cmdrift"}[10m]))
          > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Your model's accuracy on {{ $labels.topic }} is {{ $value | humanizePercentage }} below the last day's."
          runbook_url: docs/runbook.md#cmdriftuseraccuracydrop

      # With a rare class these figures span days of rows, so they are held against a week.
      - alert: CmdriftUserRocAucDrop
        expr: |
          sum by (topic) (sum_over_time(cmdrift_score_roc_auc_ratio{job="cmdrift", scope="latest"}[7d] offset 30m))
            / sum by (topic) (count_over_time(cmdrift_score_roc_auc_ratio{job="cmdrift", scope="latest"}[7d] offset 30m))
          - avg by (topic) (
            avg_over_time(cmdrift_score_roc_auc_ratio{job="cmdrift", scope="latest"}[10m])
            and cmdrift_score_positive_rows{job="cmdrift", scope="latest"} >= 100
          )
          > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Your model's ROC AUC on {{ $labels.topic }} is {{ $value | printf \"%.2f\" }} below the last week's."
          runbook_url: docs/runbook.md#cmdriftuserrocaucdrop

      - alert: CmdriftUserLogLossRise
        expr: |
          avg by (topic) (
            avg_over_time(cmdrift_score_log_loss{job="cmdrift", scope="latest"}[10m])
            and cmdrift_score_positive_rows{job="cmdrift", scope="latest"} >= 100
          )
          / (
            sum by (topic) (sum_over_time(cmdrift_score_log_loss{job="cmdrift", scope="latest"}[7d] offset 30m))
            / sum by (topic) (count_over_time(cmdrift_score_log_loss{job="cmdrift", scope="latest"}[7d] offset 30m))
          )
          > 1.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Your model's log loss on {{ $labels.topic }} is {{ $value | printf \"%.2f\" }} times the last week's."
          runbook_url: docs/runbook.md#cmdriftuserloglossrise

      - alert: CmdriftEstimatedRocAucDrop
        expr: |
          sum by (topic) (sum_over_time(cmdrift_score_roc_auc_ratio{job="cmdrift", scope="latest"}[7d] offset 30m))
            / sum by (topic) (count_over_time(cmdrift_score_roc_auc_ratio{job="cmdrift", scope="latest"}[7d] offset 30m))
          - avg by (topic) (
            avg_over_time(cmdrift_score_roc_auc_ratio{job="cmdrift", scope="estimate_high"}[10m])
            and cmdrift_score_positive_rows{job="cmdrift", scope="estimate_high"} >= 100
          )
          > 0.03
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Before labels, your model's ROC AUC on {{ $labels.topic }} is estimated at least {{ $value | printf \"%.2f\" }} below the last week's."
          runbook_url: docs/runbook.md#cmdriftestimatedrocaucdrop

  - name: cmdrift-input
    rules:
      # Some labels never come, on a healthy topic too. Orphans are CmdriftLateLabels' to report.
      - alert: CmdriftDeadLetters
        expr: |
          sum by (topic) (rate(cmdrift_dead_letters_total{job="cmdrift", cause!~"label_expired|orphan_label"}[5m]))
            / sum by (topic) (rate(cmdrift_records_read_total{job="cmdrift"}[5m]))
          > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the records on {{ $labels.topic }} are dead-lettered."
          runbook_url: docs/runbook.md#cmdriftdeadletters

      # Counted as for CmdriftConceptChange. Chance seldom confirms a fault.
      - alert: CmdriftInputFault
        expr: |
          sum by (topic) (
            increase(cmdrift_input_episodes_total{job="cmdrift", status="confirmed"}[15m]) > 0
            or cmdrift_input_episodes_total{job="cmdrift", status="confirmed"} > 0
              and on (instance) time() - process_start_time_seconds{job="cmdrift"} < 15 * 60
            or cmdrift_input_episodes_total{job="cmdrift", status="confirmed"} > 0
              unless cmdrift_input_episodes_total{job="cmdrift", status="confirmed"}
                == last_over_time(cmdrift_input_episodes_total{job="cmdrift", status="confirmed"}[1d] offset 15m)
              and on () max_over_time(up{job="cmdrift"}[1d] offset 15m) == 1
          )
        keep_firing_for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A field of the records arriving on {{ $labels.topic }} has changed."
          runbook_url: docs/runbook.md#cmdriftinputfault

      # Under label_wait, nothing is learnt until the first wait ends.
      - alert: CmdriftNoLabels
        expr: |
          sum by (topic) (increase(cmdrift_records_read_total{job="cmdrift"}[15m])) > 0
          and sum by (topic) (increase(cmdrift_records_total{job="cmdrift", outcome="applied"}[15m])) == 0
          and sum by (topic) (cmdrift_waiting_records{job="cmdrift"}) > 100
          unless on (topic) cmdrift_label_wait_seconds{job="cmdrift"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Records arrive on {{ $labels.topic }} but no labels do, so drift would go unseen."
          runbook_url: docs/runbook.md#cmdriftnolabels

      # A default label hides this: learning goes on, and every record seems to be of one class.
      # Labels may come in a nightly batch, so they get 26 hours, and must be due: they have come
      # before, or waits are ending. A wait of an hour or less leaves no room for such batches.
      - alert: CmdriftLabelsStopped
        expr: |
          (
            sum by (topic) (increase(cmdrift_joined_labels_total{job="cmdrift"}[26h])) == 0
            and on (topic) cmdrift_ready{job="cmdrift"} offset 1d
            and (
              sum by (topic) (increase(cmdrift_joined_labels_total{job="cmdrift"}[7d])) > 100
              or sum by (topic) (increase(cmdrift_default_labels_total{job="cmdrift"}[26h])) > 1000
              or sum by (topic) (increase(cmdrift_dead_letters_total{job="cmdrift", cause="label_expired"}[26h])) > 1000
            )
          or
            sum by (topic) (increase(cmdrift_joined_labels_total{job="cmdrift"}[1h])) == 0
            and on (topic) cmdrift_label_wait_seconds{job="cmdrift"} <= 3600
            and (
              sum by (topic) (increase(cmdrift_default_labels_total{job="cmdrift"}[1h])) > 10000
              or sum by (topic) (increase(cmdrift_dead_letters_total{job="cmdrift", cause="label_expired"}[1h])) > 10000
            )
          )
          and on (topic) cmdrift_label_wait_seconds{job="cmdrift"} > 0
          and sum by (topic) (increase(cmdrift_records_read_total{job="cmdrift"}[1h])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Records arrive on {{ $labels.topic }} but no label joins them, so what is learnt is wrong or nothing."
          runbook_url: docs/runbook.md#cmdriftlabelsstopped

      # A label that is so late that its record is forgotten counts as an orphan. The window is a
      # day, since orphans expire at other hours than those at which a batch of labels joins.
      - alert: CmdriftLateLabels
        expr: |
          (
            sum by (topic) (increase(cmdrift_records_total{job="cmdrift", outcome="late_label"}[1d]))
            + sum by (topic) (increase(cmdrift_dead_letters_total{job="cmdrift", cause="orphan_label"}[1d]))
          ) > 50
          > sum by (topic) (increase(cmdrift_joined_labels_total{job="cmdrift"}[1d])) / 9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} labels of {{ $labels.topic }} came too late or found no record in the last day, which is over a tenth."
          runbook_url: docs/runbook.md#cmdriftlatelabels

      # The count usually rises at a worker's start, before increase() has a sample to go by.
      - alert: CmdriftRecordsLost
        expr: |
          sum by (topic) (
            cmdrift_lost_offsets_total{job="cmdrift"} > 0
            unless cmdrift_lost_offsets_total{job="cmdrift"}
              == last_over_time(cmdrift_lost_offsets_total{job="cmdrift"}[1h] offset 30m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Retention deleted {{ $value | humanize }} offsets of {{ $labels.topic }} before they were read."
          runbook_url: docs/runbook.md#cmdriftrecordslost

  - name: cmdrift-worker
    rules:
      - alert: CmdriftLag
        expr: |
          max by (topic) (
            (cmdrift_consumer_lag_records{job="cmdrift"} > 1000)
              / (rate(cmdrift_records_read_total{job="cmdrift"}[5m]) > 0)
          ) > 5 * 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A partition of {{ $labels.topic }} has a backlog of {{ $value | humanizeDuration }}."
          runbook_url: docs/runbook.md#cmdriftlag

      - alert: CmdriftRelayBacklog
        expr: max by (topic) (cmdrift_relay_lag_messages{job="cmdrift"}) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} relayed messages of {{ $labels.topic }} await one worker, and fill the brokers' disks."
          runbook_url: docs/runbook.md#cmdriftrelaybacklog

      # A merged stream counts all lag and records at partition 0, whose own input may be idle or
      # long since relayed. Tombstones are progress too. The last part is CmdriftMergeStalled's.
      - alert: CmdriftStalled
        expr: |
          count by (topic) (
            cmdrift_consumer_lag_records{job="cmdrift"} > 0
            and rate(cmdrift_input_bytes_total{job="cmdrift"}[5m]) == 0
            unless rate(cmdrift_records_read_total{job="cmdrift"}[5m]) > 0
            unless ignoring (outcome) rate(cmdrift_records_total{job="cmdrift", outcome="tombstone"}[5m]) > 0
          )
          unless (
            sum by (topic) (rate(cmdrift_input_bytes_total{job="cmdrift"}[5m])) > 0
            unless on (topic) rate(cmdrift_records_read_total{job="cmdrift"}[5m]) > 0
            unless on (topic) rate(cmdrift_records_total{job="cmdrift", outcome="tombstone"}[5m]) > 0
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Records wait unread on {{ $value }} of the partitions of {{ $labels.topic }}."
          runbook_url: docs/runbook.md#cmdriftstalled

      # Bytes are counted where they are relayed, and records where they come out of the merge.
      - alert: CmdriftMergeStalled
        expr: |
          sum by (topic) (rate(cmdrift_input_bytes_total{job="cmdrift"}[5m])) > 0
          unless on (topic) rate(cmdrift_records_read_total{job="cmdrift"}[5m]) > 0
          unless on (topic) rate(cmdrift_records_total{job="cmdrift", outcome="tombstone"}[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Records of {{ $labels.topic }} are relayed, but none comes out of the merge."
          runbook_url: docs/runbook.md#cmdriftmergestalled

      # The last line is for workers that never came up, whose topic is not known.
      - alert: CmdriftDown
        expr: |
          count by (topic) (last_over_time(cmdrift_ready{job="cmdrift"}[1d]))
          unless on (topic) cmdrift_ready{job="cmdrift"} == 1
          or on () absent(cmdrift_ready{job="cmdrift"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No worker is ready{{ with $labels.topic }} on {{ . }}{{ end }}."
          runbook_url: docs/runbook.md#cmdriftdown

      - alert: CmdriftRestarting
        expr: |
          max by (topic) (
            max by (instance) (changes(process_start_time_seconds{job="cmdrift"}[30m]))
            * on (instance) group_right () max by (instance, topic) (
              present_over_time(cmdrift_ready{job="cmdrift"}[30m])
            )
          ) >= 3
        labels: {severity: critical}
        annotations:
          summary: "A worker on {{ $labels.topic }} restarted {{ $value }} times in 30 minutes."
          runbook_url: docs/runbook.md#cmdriftrestarting

      - alert: CmdriftCheckpointOld
        expr: max by (topic) (cmdrift_checkpoint_age_seconds{job="cmdrift"}) > 10 * 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Work on {{ $labels.topic }} has gone unsaved for {{ $value | humanizeDuration }}."
          runbook_url: docs/runbook.md#cmdriftcheckpointold
