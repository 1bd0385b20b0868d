apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: hostlet-controller-prune}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: hostlet-controller-prune}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hostlet-controller-prune}
subjects:
  - {kind: ServiceAccount, name: hostlet-controller, namespace: kube-system}
  - {kind: User, name: hostlet-controller, apiGroup: rbac.authorization.k8s.io}
