# Roles for those who read hostlet's endpoint. Bind them with, for example:
#   kubectl create clusterrolebinding prometheus-hostlet \
#     --clusterrole=hostlet-metrics-reader --serviceaccount=monitoring:prometheus
# Kubernetes cannot limit a role to hostlet Nodes, so these apply to kubelets too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: hostlet-metrics-reader}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/metrics, nodes/stats, nodes/healthz], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: hostlet-log-reader}
rules:
  - {apiGroups: [""], resources: [nodes/log], verbs: [get]}
