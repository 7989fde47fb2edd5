# Speech goes past the proxy, to two UDP ports of one pod, which every node passes on. No TCP port is opened.
# A pod that drains is not ready, but its calls go on until they have moved.
apiVersion: v1
kind: Service
metadata: { name: contextcodec-speech-0 }
spec:
  type: NodePort
  publishNotReadyAddresses: true
  selector: { statefulset.kubernetes.io/pod-name: contextcodec-0 }
  ports:
    - { name: srtp, protocol: UDP, port: 30020, nodePort: 30020 }
    - { name: webtransport, protocol: UDP, port: 30021, nodePort: 30021 }
---
apiVersion: v1
kind: Service
metadata: { name: contextcodec-speech-1 }
spec:
  type: NodePort
  publishNotReadyAddresses: true
  selector: { statefulset.kubernetes.io/pod-name: contextcodec-1 }
  ports:
    - { name: srtp, protocol: UDP, port: 30022, nodePort: 30022 }
    - { name: webtransport, protocol: UDP, port: 30023, nodePort: 30023 }
---
apiVersion: v1
kind: Service
metadata: { name: contextcodec-speech-2 }
spec:
  type: NodePort
  publishNotReadyAddresses: true
  selector: { statefulset.kubernetes.io/pod-name: contextcodec-2 }
  ports:
    - { name: srtp, protocol: UDP, port: 30024, nodePort: 30024 }
    - { name: webtransport, protocol: UDP, port: 30025, nodePort: 30025 }
---
apiVersion: v1
kind: Service
metadata: { name: contextcodec-speech-3 }
spec:
  type: NodePort
  publishNotReadyAddresses: true
  selector: { statefulset.kubernetes.io/pod-name: contextcodec-3 }
  ports:
    - { name: srtp, protocol: UDP, port: 30026, nodePort: 30026 }
    - { name: webtransport, protocol: UDP, port: 30027, nodePort: 30027 }
---
apiVersion: v1
kind: Service
metadata: { name: contextcodec-speech-4 }
spec:
  type: NodePort
  publishNotReadyAddresses: true
  selector: { statefulset.kubernetes.io/pod-name: contextcodec-4 }
  ports:
    - { name: srtp, protocol: UDP, port: 30028, nodePort: 30028 }
    - { name: webtransport, protocol: UDP, port: 30029, nodePort: 30029 }
---
apiVersion: v1
kind: Service
metadata: { name: contextcodec-speech-5 }
spec:
  type: NodePort
  publishNotReadyAddresses: true
  selector: { statefulset.kubernetes.io/pod-name: contextcodec-5 }
  ports:
    - { name: srtp, protocol: UDP, port: 30030, nodePort: 30030 }
    - { name: webtransport, protocol: UDP, port: 30031, nodePort: 30031 }
---
apiVersion: v1
kind: Service
metadata: { name: contextcodec-speech-6 }
spec:
  type: NodePort
  publishNotReadyAddresses: true
  selector: { statefulset.kubernetes.io/pod-name: contextcodec-6 }
  ports:
    - { name: srtp, protocol: UDP, port: 30032, nodePort: 30032 }
    - { name: webtransport, protocol: UDP, port: 30033, nodePort: 30033 }
---
apiVersion: v1
kind: Service
metadata: { name: contextcodec-speech-7 }
spec:
  type: NodePort
  publishNotReadyAddresses: true
  selector: { statefulset.kubernetes.io/pod-name: contextcodec-7 }
  ports:
    - { name: srtp, protocol: UDP, port: 30034, nodePort: 30034 }
    - { name: webtransport, protocol: UDP, port: 30035, nodePort: 30035 }
---
apiVersion: v1
kind: Service
metadata: { name: contextcodec-speech-8 }
spec:
  type: NodePort
  publishNotReadyAddresses: true
  selector: { statefulset.kubernetes.io/pod-name: contextcodec-8 }
  ports:
    - { name: srtp, protocol: UDP, port: 30036, nodePort: 30036 }
    - { name: webtransport, protocol: UDP, port: 30037, nodePort: 30037 }
---
apiVersion: v1
kind: Service
metadata: { name: contextcodec-speech-9 }
spec:
  type: NodePort
  publishNotReadyAddresses: true
  selector: { statefulset.kubernetes.io/pod-name: contextcodec-9 }
  ports:
    - { name: srtp, protocol: UDP, port: 30038, nodePort: 30038 }
    - { name: webtransport, protocol: UDP, port: 30039, nodePort: 30039 }
