# A StatefulSet only so that each pod has a number, and by it UDP ports of its own: see speech.yaml.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: contextcodec
spec:
  serviceName: contextcodec
  podManagementPolicy: Parallel # It is still updated one pod at a time.
  selector:
    matchLabels: { app: contextcodec }
  minReadySeconds: 30 # So that the proxy knows of a new pod before the next drains.
  template:
    metadata:
      labels: { app: contextcodec }
    spec:
      terminationGracePeriodSeconds: 70
      automountServiceAccountToken: false
      containers:
        - name: codec
          image: contextcodec
          command: [sh, -c, "exec contextcodec serve --udp-port `expr 30020 + 2 '*' ${POD##*-}`"]
          ports:
            - { name: http, containerPort: 8000 }
          env:
            - name: CONTEXTCODEC_SECRET
              valueFrom:
                secretKeyRef: { name: contextcodec, key: secret }
            - name: POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            # If callers cannot reach the nodes at these addresses, give a `value`: a public name or address of any node.
            - name: CONTEXTCODEC_UDP_HOST
              valueFrom:
                fieldRef: { fieldPath: status.hostIP }
            - { name: CONTEXTCODEC_PEER, value: "contextcodec:8000" }
            # Narrow this to the pods' own range.
            - { name: CONTEXTCODEC_TRUSTED_PROXY, value: 10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.168.0.0/16 }
            # Longer than the 30 s for which cluster DNS may still list a pod.
            - { name: CONTEXTCODEC_DRAIN_SECONDS, value: "60" }
          # There is no CPU limit: throttling stops a process for tens of milliseconds at a time.
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { memory: 1Gi }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: "/readyz?for=calls", port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
# It has no address of its own, so its name lists every ready pod, for the proxy and for the pods' claims on rooms.
apiVersion: v1
kind: Service
metadata:
  name: contextcodec
spec:
  clusterIP: None
  selector: { app: contextcodec }
  ports:
    - { name: http, port: 8000 }
---
# A pod has one core and admits by how busy that is, so its CPU use is its load.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: contextcodec
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: StatefulSet, name: contextcodec }
  minReplicas: 2
  maxReplicas: 10 # speech.yaml has a Service for each.
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 50 }
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - { type: Pods, value: 1, periodSeconds: 120 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: contextcodec
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: contextcodec }
