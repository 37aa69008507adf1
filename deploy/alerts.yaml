# Prometheus rules for the questions that a server is told to `watch`. The last hour is compared with the week before.
groups:
  - name: juece-drift
    interval: 5m
    rules:
      # Each side needs 200 answers. The standard error of a difference is then at most 0.05.
      - record: juece:answered:1h
        expr: sum by (job, model, question) (increase(juece_answer_confidence_count[1h])) >= 200
      - record: juece:answered:week_before
        expr: sum by (job, model, question) (increase(juece_answer_confidence_count[7d] offset 1h)) >= 200

      - record: juece:answer_share:1h
        expr: >-
          sum by (job, model, question, answer) (increase(juece_answers_total[1h]))
          / ignoring (answer) group_left juece:answered:1h
      - record: juece:answer_share:week_before
        expr: >-
          sum by (job, model, question, answer) (increase(juece_answers_total[7d] offset 1h))
          / ignoring (answer) group_left juece:answered:week_before

      - record: juece:confidence:1h
        expr: sum by (job, model, question) (increase(juece_answer_confidence_sum[1h])) / juece:answered:1h
      - record: juece:confidence:week_before
        expr: >-
          sum by (job, model, question) (increase(juece_answer_confidence_sum[7d] offset 1h))
          / juece:answered:week_before

      - alert: JueceAnswersDrifted
        expr: >-
          juece:answer_share:1h - juece:answer_share:week_before > 0.15
          or juece:answer_share:1h - juece:answer_share:week_before < -0.15
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            On {{ $labels.model }}, the share of {{ $labels.answer }} in {{ $labels.question }} has moved by
            {{ $value | printf "%+.2f" }}

      - alert: JueceConfidenceFell
        expr: juece:confidence:week_before - juece:confidence:1h > 0.1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            On {{ $labels.model }}, the mean confidence in {{ $labels.question }} has fallen by
            {{ $value | printf "%.2f" }}
