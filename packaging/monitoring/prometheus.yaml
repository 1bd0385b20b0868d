# A scrape job for every hostlet Node, for a Prometheus that runs in the cluster.
scrape_configs:
  - job_name: hostlet
    kubernetes_sd_configs:
      - role: node
        selectors: [{role: node, label: hostlet.dev/host=true}]
    scheme: https
    # This verifies each host, so each needs endpoint.request_certificate or endpoint.certificate.
    tls_config:
      ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    authorization: {credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token}
    relabel_configs:
      # An agentless host has no endpoint.
      - {action: drop, source_labels: [__address__], regex: ".*:0"}
      - {target_label: node, source_labels: [__meta_kubernetes_node_name]}
