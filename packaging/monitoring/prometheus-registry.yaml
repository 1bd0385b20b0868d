# A scrape job for every Node of a hostlet registry, through the registry's proxy.
# docs/monitoring.md says how to make the files that it names.
scrape_configs:
  - job_name: hostlet
    kubernetes_sd_configs:
      - {role: node, kubeconfig_file: /etc/prometheus/hostlet/kubeconfig}
    scheme: https
    tls_config:
      ca_file: /etc/prometheus/hostlet/certificate-authority.pem
      cert_file: /etc/prometheus/hostlet/client-certificate.pem
      key_file: /etc/prometheus/hostlet/client-key.pem
    relabel_configs:
      # An agentless host has no endpoint.
      - {action: drop, source_labels: [__address__], regex: ".*:0"}
      - {target_label: node, source_labels: [__meta_kubernetes_node_name]}
      - {target_label: __metrics_path__, source_labels: [node], replacement: /api/v1/nodes/$1/proxy/metrics}
      - {target_label: __address__, replacement: "registry.example.com:6443"}
