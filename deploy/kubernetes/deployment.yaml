apiVersion: apps/v1
kind: Deployment
metadata:
  name: writeskew
spec:
  # The autoscaler sets the number of replicas.
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: writeskew }
  template:
    metadata:
      labels: { app.kubernetes.io/name: writeskew }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # Service links would set WRITESKEW_PORT=tcp://..., which the service refuses at start.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: writeskew }
      containers:
        - name: writeskew
          image: writeskew
          ports:
            - { name: http, containerPort: 8000 }
            - { name: metrics, containerPort: 9464 }
          env:
            # Narrow this to the addresses of your Gateway's pods.
            - { name: WRITESKEW_TRUSTED_PROXIES, value: 10.0.0.0/8 }
            - { name: WRITESKEW_METRICS_PORT, value: "9464" }
          # The CPU limit sets the number of workers. Allow each 256 MB, and 256 MB over.
          resources:
            requests: { cpu: "1", memory: 768Mi }
            limits: { cpu: "2", memory: 768Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          # A probe queues for a worker like any request, so its timeout allows for heavy ones.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          lifecycle:
            # Keep serving until the Gateway has heard that this pod is going.
            preStop:
              sleep: { seconds: 5 }
