# Two replicas behind Caddy, with Prometheus and Grafana. docs/guides/service.md has the commands.
name: contextcodec

x-codec: &codec
  build: { context: ., dockerfile: deploy/Dockerfile }
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    # Unless it is set here, the first container to start makes a secret and keeps it in the volume.
    CONTEXTCODEC_SECRET:
    CONTEXTCODEC_PEER: codec-1:8000 codec-2:8000
    # The replicas publish no port, so only this file's containers reach them.
    CONTEXTCODEC_TRUSTED_PROXY: 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16
  volumes: ["secret:/data"]

x-service: &service
  restart: unless-stopped
  logging: { driver: local }

services:
  codec-1: &replica
    <<: [*codec, *service]
    stop_grace_period: 35s # Longer than the drain.
  codec-2: *replica

  token:
    <<: *codec
    command: [sh, -c, "contextcodec token > /token/token"]
    network_mode: none
    healthcheck: { disable: true }
    volumes: ["secret:/data", "token:/token"]

  caddy:
    <<: *service
    image: caddy:2.11
    environment:
      DOMAIN: ${DOMAIN:-localhost}
    ports: ["80:80", "443:443"]
    volumes: ["./deploy/caddy:/etc/caddy:ro", "caddy:/data"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    depends_on: &after-token
      token: { condition: service_completed_successfully }
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "token:/token:ro", "prometheus:/prometheus"]

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    depends_on: *after-token
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /token/token
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/contextcodec.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["./deploy/grafana:/etc/grafana/provisioning:ro", "token:/token:ro", "grafana:/var/lib/grafana"]

volumes:
  secret:
  token:
  caddy:
  prometheus:
  grafana:
