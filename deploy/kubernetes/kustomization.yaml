apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [codec.yaml, proxy.yaml, speech.yaml]
configMapGenerator:
  - name: contextcodec-proxy
    files: [Caddyfile]
images:
  - name: contextcodec
    newName: registry.example/contextcodec # Where you pushed the image.
    newTag: latest
