# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: down
    interval: 1m
    input_series:
      - { series: 'up{job="labelassign", instance="a"}', values: 1x10 0x10 stale }
      - { series: 'up{job="labelassign", instance="restarts"}', values: 1x2 0 1x17 stale }
    alert_rule_test:
      - { alertname: LabelassignDown, eval_time: 3m }
      - alertname: LabelassignDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, job: labelassign, instance: a }
            exp_annotations: &down
              summary: A server cannot be scraped, or none was found.
      - alertname: LabelassignDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, job: labelassign }
            exp_annotations: *down

  - name: one internal error
    interval: 1m
    input_series:
      - { series: 'labelassign_requests_total{instance="a", code="OK"}', values: 0+1000x40 }
      - { series: 'labelassign_requests_total{instance="a", code="INTERNAL"}', values: 0x10 1x30 }
    alert_rule_test:
      - { alertname: LabelassignInternalErrors, eval_time: 10m }
      - alertname: LabelassignInternalErrors
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: Batches failed inside the server. Its log has the traceback.
      - { alertname: LabelassignInternalErrors, eval_time: 30m }

  - name: rejections rise from 0.5% to 5%
    interval: 1m
    input_series:
      - { series: 'labelassign_requests_total{code="OK"}', values: 0+1000x40 }
      - series: labelassign_requests_total{code="INVALID_ARGUMENT"}
        values: 0+5x20 150+50x19
    alert_rule_test:
      - { alertname: LabelassignRejectedRequests, eval_time: 20m }
      - alertname: LabelassignRejectedRequests
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Over 1% of requests have bad input or a wrong token.

  - name: slow messages rise from 0.5% to 5%
    interval: 1m
    input_series:
      - series: labelassign_request_duration_seconds_bucket{instance="a", le="0.1"}
        values: 0+995x20 20850+950x19
      - series: labelassign_request_duration_seconds_bucket{instance="a", le="1"}
        values: 0+1000x40
      - series: labelassign_request_duration_seconds_bucket{instance="a", le="+Inf"}
        values: 0+1000x40
    alert_rule_test:
      - { alertname: LabelassignSlow, eval_time: 20m }
      - alertname: LabelassignSlow
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: Over 1% of messages take more than 100 ms.

  - name: a burst of refusals, then lasting overload
    interval: 1m
    input_series:
      - series: labelassign_overloads_total{instance="a", limit="max_requests"}
        values: 0x4 500x15 600+100x19
    alert_rule_test:
      - { alertname: LabelassignOverloaded, eval_time: 6m }
      - { alertname: LabelassignOverloaded, eval_time: 11m }
      - alertname: LabelassignOverloaded
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, limit: max_requests }
            exp_annotations:
              summary: Work keeps being refused at max_requests. Add replicas or workers.

  - name: unmatched labels rise from 5% to 20%
    interval: 1m
    input_series:
      - { series: labelassign_labels_total, values: 0+10000x180 }
      - { series: labelassign_unmatched_labels_total, values: 0+500x120 62000+2000x59 }
    alert_rule_test:
      - { alertname: LabelassignUnmatchedLabelsJumped, eval_time: 120m }
      - alertname: LabelassignUnmatchedLabelsJumped
        eval_time: 145m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The share of labels with no positive has doubled. Check data, image size and anchors.

  - name: unmatched labels rise from 0.1% to 0.5%
    interval: 1m
    input_series:
      - { series: labelassign_labels_total, values: 0+10000x180 }
      - { series: labelassign_unmatched_labels_total, values: 0+10x120 1250+50x59 }
    alert_rule_test:
      - { alertname: LabelassignUnmatchedLabelsJumped, eval_time: 145m }
