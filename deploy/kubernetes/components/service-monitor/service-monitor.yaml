apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: streamer
  labels:
    app.kubernetes.io/name: streamer
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: streamer
  endpoints:
    - port: http
      interval: 15s
