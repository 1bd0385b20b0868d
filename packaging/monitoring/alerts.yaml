groups:
  - name: hostlet
    rules:
      - alert: HostletDown
        expr: up{job="hostlet"} == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "hostlet on {{ $labels.node }} cannot be scraped."}
      - alert: HostletHeartbeatLate
        expr: hostlet_heartbeat_age_seconds > 40
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.node }} is not renewing its Lease. Run hostlet doctor there."}
      - alert: HostletProblem
        expr: hostlet_problem == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} has the problem {{ $labels.reason }}. Run hostlet status there."}
      - alert: HostletCertificateExpiring
        expr: hostlet_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.purpose }} certificate of {{ $labels.node }} expires within a week."}
      - alert: HostletCheckFailing
        expr: hostlet_check_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} has the condition {{ $labels.condition }}."}
      - alert: HostletCheckUnknown
        expr: hostlet_check_unknown == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} has no result for {{ $labels.condition }}. Run hostlet status there."}
