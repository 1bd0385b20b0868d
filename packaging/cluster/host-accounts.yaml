# For clusters that issue no node certificates. Each host has a service account in this namespace,
# with its Node's name. RBAC gives them all the agent's rights, and the policy below confines each
# one's writes to its own Node, as the NodeRestriction admission plugin does for a kubelet.
apiVersion: v1
kind: Namespace
metadata: {name: hostlet-hosts}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: hostlet-hosts}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: ["*"]
        resources: [nodes, nodes/status, events, serviceaccounts/token]
      - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], operations: ["*"], resources: [leases]}
  matchConditions:
    - name: is-a-host
      expression: request.userInfo.username.startsWith('system:serviceaccount:hostlet-hosts:')
  variables:
    - {name: host, expression: "request.userInfo.username.split(':')[3]"}
    - {name: isNode, expression: "request.resource.resource == 'nodes'"}
    - {name: isEvent, expression: "request.resource.resource == 'events'"}
    - {name: isNew, expression: "oldObject == null"}
    - {name: labels, expression: "object.metadata.?labels.orValue({})"}
    - {name: oldLabels, expression: "variables.isNew ? {} : oldObject.metadata.?labels.orValue({})"}
    - name: changedLabels
      expression: >-
        variables.labels.filter(key, variables.oldLabels[?key] != variables.labels[?key]) +
        variables.oldLabels.filter(key, !(key in variables.labels))
  validations:
    - expression: variables.isEvent || request.name == variables.host
      message: a host may write only what has its own name
      reason: Forbidden
    - expression: >-
        !variables.isEvent || variables.isNew || oldObject.involvedObject.name == variables.host
      message: a host may change only its own Events
      reason: Forbidden
    - expression: >-
        !variables.isEvent ||
        object.involvedObject.kind == 'Node' && object.involvedObject.name == variables.host
      message: a host may record Events only about its own Node
      reason: Forbidden
    - expression: >-
        !variables.isNode || variables.changedLabels.all(key,
          !key.matches('(^|[.])(kubernetes|k8s)[.]io/') ||
          key.matches('(^|[.])(node|kubelet)[.]kubernetes[.]io/') ||
          key.matches('^kubernetes[.]io/(arch|os|hostname)$') ||
          key.matches('^topology[.]kubernetes[.]io/(region|zone)$'))
      message: a host is not allowed to modify roles, or other labels that Kubernetes reserves
      reason: Forbidden
    - expression: >-
        !variables.isNode || variables.isNew ||
        object.spec.?taints.orValue([]) == oldObject.spec.?taints.orValue([])
      message: a host is not allowed to modify taints
      reason: Forbidden
    - expression: >-
        !variables.isNode || object.metadata.?ownerReferences.orValue([]) ==
          (variables.isNew ? [] : oldObject.metadata.?ownerReferences.orValue([]))
      message: a host is not allowed to modify owner references
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: hostlet-hosts}
spec: {policyName: hostlet-hosts, validationActions: [Deny]}
---
# There is no right to read pods, since a policy cannot confine reads to the host's own.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: hostlet-hosts}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: hostlet-hosts}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hostlet-hosts}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts:hostlet-hosts"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: hostlet-hosts, namespace: kube-node-lease}
rules: [{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: hostlet-hosts, namespace: kube-node-lease}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hostlet-hosts}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts:hostlet-hosts"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: hostlet-hosts, namespace: hostlet-hosts}
rules: [{apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: hostlet-hosts, namespace: hostlet-hosts}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hostlet-hosts}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts:hostlet-hosts"}]
