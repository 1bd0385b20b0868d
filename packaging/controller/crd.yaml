apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodesets.hostlet.dev
spec:
  group: hostlet.dev
  scope: Cluster
  names: {kind: NodeSet, plural: nodesets, singular: nodeset}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}
      additionalPrinterColumns:
        - {name: Desired, type: integer, jsonPath: .spec.replicas}
        - {name: Current, type: integer, jsonPath: .status.replicas}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Members, type: string, jsonPath: .status.members, priority: 1}
      schema:
        openAPIV3Schema:
          description: Keeps labels, annotations and taints on some number of Nodes.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [selector, template]
              properties:
                selector:
                  description: The Nodes that are candidates. An empty selector matches all.
                  type: object
                  properties:
                    matchLabels: &labels
                      type: object
                      maxProperties: 64
                      additionalProperties: &value
                        type: string
                        maxLength: 63
                        pattern: '^([A-Za-z0-9]([-\w.]*[A-Za-z0-9])?)?$'
                    matchExpressions:
                      type: array
                      maxItems: 64
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: &key
                            type: string
                            maxLength: 317
                            pattern: '^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?$'
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist, Gt, Lt]}
                          values: {type: array, items: *value}
                        x-kubernetes-validations:
                          - rule: (self.operator in ['Exists', 'DoesNotExist']) != (has(self.values) && size(self.values) > 0)
                            message: Exists and DoesNotExist take no values, and the others need some
                conditions:
                  description: What a candidate must report in order to be a member.
                  type: array
                  maxItems: 64
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string, minLength: 1}
                      status: {type: string, enum: ["True", "False", Unknown]}
                replicas:
                  description: How many members to have. If absent, every Node that qualifies is one.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 2147483647
                evictPods:
                  description: Confirms that a NoExecute taint may reach more than three Nodes that run pods.
                  type: boolean
                template:
                  description: What each member gets.
                  type: object
                  properties:
                    labels: *labels
                    annotations: {type: object, maxProperties: 64, additionalProperties: {type: string}}
                    taints:
                      type: array
                      maxItems: 64
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [key, effect]
                      items:
                        type: object
                        required: [key, effect]
                        properties:
                          key: *key
                          value: *value
                          effect: {type: string, enum: [NoSchedule, PreferNoSchedule, NoExecute]}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, minimum: 0}
                replicas: {type: integer, minimum: 0}
                members: {type: array, items: {type: string}}
                applied:
                  description: The controller's record of what this set has put on which Nodes.
                  type: array
                  items:
                    type: object
                    properties:
                      nodes: {type: array, items: {type: string}}
                      entries:
                        type: array
                        items: {type: object, properties: {key: {type: string}, value: {type: string}}}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
