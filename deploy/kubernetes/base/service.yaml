# Headless, because each replica answers for its own partitions only.
apiVersion: v1
kind: Service
metadata:
  name: streamer
spec:
  clusterIP: None
  ports:
    - {name: http, port: 9780, targetPort: http}
