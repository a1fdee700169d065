apiVersion: apps/v1
kind: Deployment
metadata:
  name: labelassign
spec: # the autoscaler sets replicas
  selector:
    matchLabels: { app.kubernetes.io/name: labelassign }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: labelassign }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # their variables would share the prefix of our settings
      terminationGracePeriodSeconds: 35 # the drain's delay and its 20 s timeout
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: labelassign }
      containers:
        - name: server
          image: labelassign
          env:
            - name: LABELASSIGN_TOKEN
              valueFrom:
                secretKeyRef: { name: labelassign-token, key: token }
            # The kubelet's probes come to the pod's address, and cannot use TLS.
            - { name: LABELASSIGN_HEALTH, value: "0.0.0.0:50052" }
            # Go on serving while DNS still lists this pod.
            - { name: LABELASSIGN_DRAIN_DELAY_S, value: "5" }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: health, containerPort: 50052 }
            - { name: metrics, containerPort: 9464 }
          startupProbe: # long enough to compile, on a CPU that the image has no kernels for
            grpc: { port: 50052 }
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            grpc: { port: 50052 }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            grpc: { port: 50052 }
            periodSeconds: 10
            timeoutSeconds: 5
          resources: # one worker uses one core; a CPU limit would only add pauses
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 6Gi } # for several replies of the largest size at once
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tmp
          emptyDir: { sizeLimit: 256Mi }
