apiVersion: apps/v1
kind: Deployment
metadata:
  name: labelassign
spec:
  strategy: # a surge would wait for a spare GPU
    rollingUpdate: { maxUnavailable: 1, maxSurge: 0 }
  template:
    spec:
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: server
          image: labelassign # whatever the base renamed it to
          env:
            - { name: LABELASSIGN_DEVICE, value: cuda }
          resources:
            requests: { memory: 4Gi }
            limits: { memory: 10Gi, nvidia.com/gpu: 1 }
