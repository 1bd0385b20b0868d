apiVersion: v1
kind: ServiceAccount
metadata: {name: hostlet-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: hostlet-controller}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [hostlet.dev], resources: [nodesets], verbs: [list, watch, patch]}
  - {apiGroups: [hostlet.dev], resources: [nodesets/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: hostlet-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hostlet-controller}
subjects:
  - {kind: ServiceAccount, name: hostlet-controller, namespace: kube-system}
  - {kind: User, name: hostlet-controller, apiGroup: rbac.authorization.k8s.io}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: hostlet-controller, namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [hostlet-controller], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: hostlet-controller, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hostlet-controller}
subjects:
  - {kind: ServiceAccount, name: hostlet-controller, namespace: kube-system}
  - {kind: User, name: hostlet-controller, apiGroup: rbac.authorization.k8s.io}
