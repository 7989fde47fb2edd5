# Two replicas behind Caddy, with Prometheus and Grafana. docs/guides/service.md has the commands.
name: contextcodec

x-codec: &codec
  build: { context: ., dockerfile: deploy/Dockerfile }
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: &settings
    # Unless it is set here, the first replica to start makes a secret and keeps it in the volume.
    CONTEXTCODEC_SECRET:
    CONTEXTCODEC_UDP_HOST:
    CONTEXTCODEC_PEER: codec-1:8000 codec-2:8000
    # Never publish a replica's TCP port. Through Docker's NAT a stranger may seem to come from one of these.
    CONTEXTCODEC_TRUSTED_PROXY: 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16
  volumes: ["secret:/data"]

x-service: &service
  restart: unless-stopped
  logging: { driver: local }

services:
  # Speech goes past the proxy, to the UDP ports that a replica names. So each has the same numbers inside and out.
  codec-1: &replica
    <<: [*codec, *service]
    stop_grace_period: 35s # Longer than the drain.
    environment: { <<: *settings, CONTEXTCODEC_UDP_PORT: 8000 }
    ports: ["8000-8001:8000-8001/udp"]
  codec-2:
    <<: *replica
    environment: { <<: *settings, CONTEXTCODEC_UDP_PORT: 8002 }
    ports: ["8002-8003:8002-8003/udp"]

  token:
    <<: *codec
    command: [sh, -c, "contextcodec token > /token/token"]
    depends_on:
      codec-1: { condition: service_healthy } # By then there is a secret.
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
