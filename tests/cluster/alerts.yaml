# For promtool: each alert is quiet at first, and fires once its cause has lasted.
rule_files: [../../packaging/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series: [{series: 'up{job="hostlet",node="a"}', values: 0x30}]
    alert_rule_test:
      - {alertname: HostletDown, eval_time: 1m}
      - alertname: HostletDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: hostlet, node: a}
            exp_annotations: {summary: "hostlet on a cannot be scraped."}
  - interval: 1m
    input_series: [{series: 'hostlet_heartbeat_age_seconds{node="a"}', values: 0+60x30}]
    alert_rule_test:
      - {alertname: HostletHeartbeatLate, eval_time: 1m}
      - alertname: HostletHeartbeatLate
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, node: a}
            exp_annotations: {summary: "a is not renewing its Lease. Run hostlet doctor there."}
  - interval: 1m
    input_series: [{series: 'hostlet_problem{node="a",reason="Refused"}', values: 1x30}]
    alert_rule_test:
      - {alertname: HostletProblem, eval_time: 1m}
      - alertname: HostletProblem
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, reason: Refused}
            exp_annotations: {summary: "a has the problem Refused. Run hostlet status there."}
  - interval: 1m
    input_series: [{series: 'hostlet_certificate_expiry_timestamp_seconds{node="a",purpose="client"}', values: 86400x30}]
    alert_rule_test:
      - {alertname: HostletCertificateExpiring, eval_time: 1m}
      - alertname: HostletCertificateExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, purpose: client}
            exp_annotations: {summary: "The client certificate of a expires within a week."}
  - interval: 1m
    input_series: [{series: 'hostlet_check_failing{node="a",condition="PostgresDown"}', values: 1x30}]
    alert_rule_test:
      - {alertname: HostletCheckFailing, eval_time: 1m}
      - alertname: HostletCheckFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, condition: PostgresDown}
            exp_annotations: {summary: "a has the condition PostgresDown."}
  - interval: 1m
    input_series: [{series: 'hostlet_check_unknown{node="a",condition="PostgresDown"}', values: 1x30}]
    alert_rule_test:
      - {alertname: HostletCheckUnknown, eval_time: 1m}
      - alertname: HostletCheckUnknown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, condition: PostgresDown}
            exp_annotations: {summary: "a has no result for PostgresDown. Run hostlet status there."}
