# The schema features that published CRDs use little: sets, nulls, free-form data, embedded resources, scale.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: samplers.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Sampler, plural: samplers}
  versions:
  - &v1
    name: v1
    served: true
    storage: true
    subresources:
      status: {}
      scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              replicas: {type: integer, minimum: 0, maximum: 9}
              ratio: {type: number, minimum: 0, maximum: 1, exclusiveMaximum: true}
              note: {type: string, nullable: true, maxLength: 20}
              since: {type: string, format: date}
              limit: {x-kubernetes-int-or-string: true}
              once:
                type: string
                maxLength: 20
                x-kubernetes-validations: [{rule: self == oldSelf, message: is immutable}]
              tags: &tags
                type: array
                items: {type: string, enum: [a, b, c, d, e<]}
                x-kubernetes-list-type: set
              ports: &ports
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [port, protocol]
                items:
                  type: object
                  required: [port]
                  properties:
                    port: {type: integer, enum: [9, 53, 80]}
                    protocol: {type: string, enum: [TCP, UDP], default: TCP}
                    name: {type: string, nullable: true}
                    tags: *tags
              policy: &policy
                type: object
                properties:
                  mode: {type: string, default: safe}
                  retries: {type: integer}
                  tags: *tags
              optional: {<<: *policy, nullable: true}
              policies: {type: object, additionalProperties: *policy}
              steps: {type: array, items: *policy}
              selector:
                type: object
                additionalProperties: {type: string}
                x-kubernetes-map-type: atomic
              free: {type: object, x-kubernetes-preserve-unknown-fields: true}
              anything: {x-kubernetes-preserve-unknown-fields: true}
              template:
                type: object
                x-kubernetes-embedded-resource: true
                x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            properties:
              replicas: {type: integer, minimum: 0, maximum: 9}
              ports: *ports
              policy: *policy
  - {<<: *v1, name: v2, storage: false}
---
# A type whose versions have different paths. hook.py converts it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: movers.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Mover, plural: movers}
  conversion:
    strategy: Webhook
    webhook: {conversionReviewVersions: [v1]}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              colour: &colour {type: string, enum: [red, blue]}
              width: &width {type: integer, minimum: 0, maximum: 2}
              ports: &ports
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [port]
                items:
                  type: object
                  required: [port]
                  properties:
                    port: {type: integer, enum: [9, 53, 80]}
                    name: *colour
  - name: v2
    served: true
    storage: false
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              colour: *colour
              size: {type: object, required: [width], properties: {width: *width}}
              network: {type: object, required: [ports], properties: {ports: *ports}}
