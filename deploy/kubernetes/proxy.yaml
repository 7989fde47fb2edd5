apiVersion: apps/v1
kind: Deployment
metadata:
  name: contextcodec-proxy
spec:
  replicas: 2
  selector:
    matchLabels: { app: contextcodec-proxy }
  template:
    metadata:
      labels: { app: contextcodec-proxy }
    spec:
      automountServiceAccountToken: false
      containers:
        - name: caddy
          image: caddy:2.11
          ports:
            - { name: https, containerPort: 8443 }
          resources:
            requests: { cpu: 500m, memory: 128Mi }
          readinessProbe:
            tcpSocket: { port: https }
          volumeMounts:
            - { name: config, mountPath: /etc/caddy, readOnly: true }
            - { name: tls, mountPath: /tls, readOnly: true }
            - { name: data, mountPath: /data }
          securityContext:
            runAsUser: 10001
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            # Caddy's program file asks for this one, and does not start without it.
            capabilities: { drop: [ALL], add: [NET_BIND_SERVICE] }
            seccompProfile: { type: RuntimeDefault }
      volumes:
        - { name: config, configMap: { name: contextcodec-proxy } }
        - { name: tls, secret: { secretName: contextcodec-tls } }
        - { name: data, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: contextcodec-proxy
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local # It keeps the client's address, which the limits count by.
  selector: { app: contextcodec-proxy }
  ports:
    - { name: https, port: 443, targetPort: https }
