apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: labelassign
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: labelassign }
