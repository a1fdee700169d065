apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: labelassign
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: labelassign }
  minReplicas: 2
  maxReplicas: 32
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 60 }
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 900 # training pauses to validate, and then comes back
