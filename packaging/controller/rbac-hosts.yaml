apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: hostlet-controller-hosts}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [create]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: hostlet-controller-hosts}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hostlet-controller-hosts}
subjects:
  - {kind: ServiceAccount, name: hostlet-controller, namespace: kube-system}
  - {kind: User, name: hostlet-controller, apiGroup: rbac.authorization.k8s.io}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: hostlet-controller-hosts, namespace: kube-node-lease}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: hostlet-controller-hosts, namespace: kube-node-lease}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hostlet-controller-hosts}
subjects:
  - {kind: ServiceAccount, name: hostlet-controller, namespace: kube-system}
  - {kind: User, name: hostlet-controller, apiGroup: rbac.authorization.k8s.io}
