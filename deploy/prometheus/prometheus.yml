global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: contextcodec
    authorization:
      credentials_file: /token/token
    static_configs:
      - targets: ["codec-1:8000", "codec-2:8000"]
