apiVersion: 1
providers:
  - name: contextcodec
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
