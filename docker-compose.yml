# docker compose up                      the service on :50051 and Prometheus on :9090
# docker compose --profile grafana up    and a dashboard on :3000
# docker compose --profile gpu up        and a second server, with a GPU, on :50061
name: labelassign

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-server: &server
  <<: *confined
  pull_policy: build
  read_only: true
  tmpfs: [/tmp]
  stop_grace_period: 30s # a drain may take 20 s

x-settings: &settings
  # Safe only while the ports below stay on 127.0.0.1. A token, if set, is asked for all the same.
  LABELASSIGN_ALLOW_UNAUTHENTICATED: "true"
  LABELASSIGN_TOKEN: ${LABELASSIGN_TOKEN:-}

services:
  labelassign:
    <<: *server
    build: { context: ., target: cpu }
    image: labelassign:cpu
    environment:
      <<: *settings
      LABELASSIGN_WORKERS: ${LABELASSIGN_WORKERS:-1}
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:9464:9464"]

  labelassign-gpu:
    <<: *server
    profiles: [gpu]
    build: { context: ., target: gpu }
    image: labelassign:gpu
    environment:
      <<: *settings
      LABELASSIGN_DEVICE: cuda
    ports: ["127.0.0.1:50061:50051"]
    networks:
      default:
        aliases: [labelassign] # the name that Prometheus looks up
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    read_only: true
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *confined
    profiles: [grafana]
    image: grafana/grafana:12.1.1
    depends_on: [prometheus]
    environment: # anyone on this machine may look; there is no account, so no default password
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/labelassign.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  prometheus:
