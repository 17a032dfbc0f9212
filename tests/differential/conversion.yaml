# Three versions with most of what rules can do. Many generated values do not survive them, and so have to be kept.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    lifecycle.crdlite/conversion: |
      - from: v1
        to: v2
        set:
          spec.image.repo: self.spec.image.split(':')[0]
          spec.image.tag: self.spec.image.split(':')[?1]
          spec.millis: self.spec.seconds * 1000
          spec.ports[*].number: item.port
          spec.hosts[*].name: item
          status.ready: self.status.phase == 'Ready'
      - from: v2
        to: v1
        set:
          spec.image: self.spec.image.repo + ':' + self.spec.image.tag
          spec.seconds: self.spec.millis / 1000
          spec.ports[*].port: item.number
          spec.hosts[*]: item.name
          status.phase: "self.status.ready ? 'Ready' : 'Pending'"
      - from: v2
        to: v3
        set:
          spec.limits.millis: self.spec.millis
          spec.peers: self.spec.hosts
          spec.peers[*].id: item.name
      - from: v3
        to: v2
        set:
          spec.millis: self.spec.limits.millis
          spec.hosts: "self.spec.peers.map(peer, {?'name': peer.?id})"
spec:
  scope: Namespaced
  names: {kind: Shape, plural: shapes}
  versions:
    - name: v1
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                image: &text {type: string}
                seconds: &whole {type: integer}
                note: {type: string, nullable: true}
                settings: &map {type: object, additionalProperties: *text}
                hosts: {type: array, items: *text}
                ports: {type: array, items: {type: object, properties: {name: *text, port: *whole}}}
            status: {type: object, properties: {phase: *text}}
    - name: v2
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                image: &image {type: object, properties: {repo: *text, tag: *text, pullPolicy: *text}}
                millis: *whole
                settings: *map
                free: {x-kubernetes-preserve-unknown-fields: true}
                hosts: {type: array, items: {type: object, properties: {name: *text}}}
                ports: &ports
                  type: array
                  items: {type: object, properties: {name: *text, number: *whole, protocol: {type: string, default: TCP}}}
            status: &status {type: object, properties: {ready: {type: boolean}, reason: *text}}
    - name: v3
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                image: *image
                limits: {type: object, properties: {millis: *whole, ratio: {type: number}}}
                peers: {type: array, items: {type: object, properties: {id: *text, weight: *whole}}}
                ports: *ports
            status: *status
