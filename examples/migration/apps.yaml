apiVersion: example.com/v1
kind: App
metadata:
  name: cache
spec:
  image: redis
  replicas: 1
---
apiVersion: example.com/v1
kind: App
metadata:
  name: web
spec:
  image: nginx:1.27
  replicas: 2
