# For `promtool test rules`. Each series runs for ten hours, and some change after the seventh.
rule_files: [../deploy/alerts.yaml]
evaluation_interval: 5m

tests:
  - name: the mix moves from 80% billing to 50%, on one model of two
    interval: 5m
    input_series:
      - {series: 'juece_answers_total{model="a", question="team", answer="billing"}', values: 0+80x84 6770+50x35}
      - {series: 'juece_answers_total{model="a", question="team", answer="sales"}', values: 0+20x84 1730+50x35}
      - {series: 'juece_answer_confidence_count{model="a", question="team"}', values: 0+100x120}
      - {series: 'juece_answer_confidence_sum{model="a", question="team"}', values: 0+80x120}
      - {series: 'juece_answers_total{model="b", question="team", answer="billing"}', values: 0+10x120}
      - {series: 'juece_answer_confidence_count{model="b", question="team"}', values: 0+100x120}
    alert_rule_test:
      - {eval_time: 7h, alertname: JueceAnswersDrifted}
      - {eval_time: 7h50m, alertname: JueceAnswersDrifted} # not yet for half an hour
      - eval_time: 8h30m
        alertname: JueceAnswersDrifted
        exp_alerts:
          - exp_labels: {severity: warning, model: a, question: team, answer: billing}
            exp_annotations: {summary: "On a, the share of billing in team has moved by -0.28"}
          - exp_labels: {severity: warning, model: a, question: team, answer: sales}
            exp_annotations: {summary: "On a, the share of sales in team has moved by +0.28"}
      - {eval_time: 8h30m, alertname: JueceConfidenceFell}

  - name: the mean confidence falls from 0.8 to 0.6 in one question, and rises in another
    interval: 5m
    input_series:
      - {series: 'juece_answer_confidence_count{model="a", question="team"}', values: 0+100x120}
      - {series: 'juece_answer_confidence_sum{model="a", question="team"}', values: 0+80x84 6780+60x35}
      - {series: 'juece_answer_confidence_count{model="a", question="urgent"}', values: 0+100x120}
      - {series: 'juece_answer_confidence_sum{model="a", question="urgent"}', values: 0+60x84 5120+80x35}
    alert_rule_test:
      - {eval_time: 7h, alertname: JueceConfidenceFell}
      - eval_time: 8h30m
        alertname: JueceConfidenceFell
        exp_alerts:
          - exp_labels: {severity: warning, model: a, question: team}
            exp_annotations: {summary: "On a, the mean confidence in team has fallen by 0.19"}

  - name: a restart, a second replica and three times the traffic are no drift
    interval: 5m
    input_series:
      - {series: 'juece_answers_total{instance="1", model="a", question="q", answer="true"}', values: 0+80x84 80+80x35}
      - {series: 'juece_answer_confidence_count{instance="1", model="a", question="q"}', values: 0+100x84 100+100x35}
      - {series: 'juece_answer_confidence_sum{instance="1", model="a", question="q"}', values: 0+70x84 70+70x35}
      - {series: 'juece_answers_total{instance="2", model="a", question="q", answer="true"}', values: _x84 0+160x36}
      - {series: 'juece_answer_confidence_count{instance="2", model="a", question="q"}', values: _x84 0+200x36}
      - {series: 'juece_answer_confidence_sum{instance="2", model="a", question="q"}', values: _x84 0+140x36}
    alert_rule_test:
      - {eval_time: 8h30m, alertname: JueceAnswersDrifted}
      - {eval_time: 8h30m, alertname: JueceConfidenceFell}
    promql_expr_test:
      - expr: round(juece:answer_share:1h, 0.01)
        eval_time: 8h30m
        exp_samples: [{labels: '{model="a", question="q", answer="true"}', value: 0.8}]

  - name: a change among 120 answers an hour is too little to go by
    interval: 5m
    input_series:
      - {series: 'juece_answers_total{model="a", question="q", answer="true"}', values: 0+10x84 840+0x35}
      - {series: 'juece_answer_confidence_count{model="a", question="q"}', values: 0+10x120}
      - {series: 'juece_answer_confidence_sum{model="a", question="q"}', values: 0+10x84 840+0x35}
    alert_rule_test:
      - {eval_time: 8h30m, alertname: JueceAnswersDrifted}
      - {eval_time: 8h30m, alertname: JueceConfidenceFell}
