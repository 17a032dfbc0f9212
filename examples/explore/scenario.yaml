- apply: small.yaml
- apply: large.yaml
- delete: queues/mail
  namespace: default
