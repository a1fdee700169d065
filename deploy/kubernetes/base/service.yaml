apiVersion: v1
kind: Service
metadata:
  name: labelassign
spec:
  # Headless: DNS lists each ready pod, and clients spread their work. A cluster IP would tie each
  # connection to one pod.
  clusterIP: None
  selector: { app.kubernetes.io/name: labelassign }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc }
    - { name: metrics, port: 9464, targetPort: metrics }
