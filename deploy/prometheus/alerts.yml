groups:
  - name: labelassign
    rules:
      - alert: LabelassignDown
        expr: up{job="labelassign"} == 0 or absent(up{job="labelassign"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A server cannot be scraped, or none was found.

      - alert: LabelassignInternalErrors
        expr: sum by (instance) (increase(labelassign_requests_total{code="INTERNAL"}[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Batches failed inside the server. Its log has the traceback.

      - alert: LabelassignRejectedRequests
        expr: |
          sum(rate(labelassign_requests_total{code=~"INVALID_ARGUMENT|UNAUTHENTICATED"}[5m]))
            / sum(rate(labelassign_requests_total[5m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of requests have bad input or a wrong token.

      - alert: LabelassignSlow
        expr: |
          histogram_quantile(
            0.99, sum by (instance, le) (rate(labelassign_request_duration_seconds_bucket[5m]))
          ) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of messages take more than 100 ms.

      - alert: LabelassignOverloaded
        expr: sum by (instance, limit) (rate(labelassign_overloads_total[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Work keeps being refused at {{ $labels.limit }}. Add replicas or workers.

      # Some labels always fit no anchor, so compare with the hours before. The added point keeps
      # a share near zero from alerting.
      - alert: LabelassignUnmatchedLabelsJumped
        expr: |
          sum(rate(labelassign_unmatched_labels_total[10m]))
            / sum(rate(labelassign_labels_total[10m]))
          > 0.01 + 2 * sum(rate(labelassign_unmatched_labels_total[6h] offset 30m))
            / sum(rate(labelassign_labels_total[6h] offset 30m))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The share of labels with no positive has doubled. Check data, image size and anchors.
