# Optional. It belongs in the target cluster.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reservations.shadowscale.dev
spec:
  group: shadowscale.dev
  scope: Namespaced
  names:
    kind: Reservation
    plural: reservations
    singular: reservation
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Replicas, type: integer, jsonPath: .spec.replicas}
        - {name: Unused, type: integer, jsonPath: .status.unused}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message', priority: 1}
      schema:
        openAPIV3Schema:
          description: Room that shadowscale keeps ready for a number of pods.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [template]
              properties:
                replicas:
                  description: For how many pods there is to be room, counting the owners that exist.
                  type: integer
                  minimum: 0
                  maximum: 1000
                  default: 1
                template:
                  description: A pod template, as in a Deployment. Only what affects scheduling is read.
                  type: object
                  required: [spec]
                  properties:
                    metadata:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    spec:
                      type: object
                      required: [containers]
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        containers:
                          type: array
                          minItems: 1
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                owners:
                  description: >-
                    The pods of this namespace that use up the room: those that match any entry, in all that it gives.
                    Without owners the room is always kept spare.
                  type: array
                  maxItems: 64
                  items:
                    type: object
                    minProperties: 1
                    properties:
                      labelSelector:
                        type: object
                        properties:
                          matchLabels:
                            type: object
                            additionalProperties: {type: string}
                          matchExpressions:
                            type: array
                            items:
                              type: object
                              required: [key, operator]
                              properties:
                                key: {type: string}
                                operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                                values: {type: array, items: {type: string}}
                      controller:
                        description: The pod's controller, or the Deployment or CronJob above that.
                        type: object
                        required: [kind, name]
                        properties:
                          kind: {type: string, minLength: 1}
                          name: {type: string, minLength: 1}
                useOnce:
                  description: Room that an owner has run in is not restored when the owner goes.
                  type: boolean
                ttl:
                  description: Expire this long after creation, such as 90m or 1h30m.
                  type: string
                  maxLength: 40
                  pattern: '^(0|([0-9]+(\.[0-9]+)?(ms|h|m|s))+)$'
                expires:
                  description: Expire at this time. With a ttl too, the earlier one holds.
                  type: string
                  format: date-time
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                phase: {type: string, enum: [Pending, Available, Used, Expired, Invalid]}
                unused:
                  description: For how many more pods room is kept or sought.
                  type: integer
                nodes:
                  description: The nodes that hold owners or unused room.
                  type: array
                  items: {type: string}
                allocated:
                  description: The sum of the current owners' requests.
                  type: object
                  additionalProperties: {type: string}
                currentOwners:
                  description: The pods that run in the room.
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      uid: {type: string}
                usedBy:
                  description: With useOnce, the uid of every pod that has run in the room.
                  type: array
                  items: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
