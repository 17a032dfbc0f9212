apiVersion: example.com/v1
kind: Widget
metadata:
  name: gear
  # A deletion waits until this is removed, which is an operator's job.
  finalizers: [example.com/backup]
spec:
  size: 3
