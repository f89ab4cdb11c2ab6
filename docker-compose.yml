# `docker compose up` serves on a CPU at http://127.0.0.1:8000. docs/deployment.md has the profiles and the variables.
name: nolan

x-server: &server
  build: {context: ., dockerfile: docker/Dockerfile, args: {DEVICE: cpu}}
  command: ${NOLAN_ARGS:-}
  environment:
    - VLLM_API_KEY
    - HF_TOKEN
    - NOLAN_MAX_BODY_MB
    - NOLAN_SERVER_NAMES
    # The key is optional while the port is on loopback. Setting NOLAN_BIND spoils this name, and so makes it required.
    - NOLAN_ALLOW_NO_KEY${NOLAN_BIND:+_IS_OFF}=1
  volumes: [models:/cache]
  networks: {default: {aliases: [servers]}}  # where Prometheus finds them
  shm_size: 8gb
  stop_grace_period: 75s  # the server drains for 60
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-gpu-server: &gpu-server
  <<: *server
  build: {context: ., dockerfile: docker/Dockerfile, args: {DEVICE: gpu}}

x-port: &port ["${NOLAN_BIND:-127.0.0.1}:${NOLAN_PORT:-8000}:8000"]

x-balancer: &balancer
  image: nginx:1.31.1
  entrypoint: [sh, /etc/balancer/start.sh]
  ports: *port
  volumes: [./deploy/chart/files/balancer:/etc/balancer:ro]
  user: "2000:0"
  stop_grace_period: 75s
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

services:
  cpu:
    <<: *server
    profiles: ["", cpu]  # the empty name is active when no profile is given
    ports: *port

  gpu:
    <<: *gpu-server
    profiles: [gpu]
    ports: *port
    deploy: {resources: {reservations: {devices: [{driver: nvidia, count: all, capabilities: [gpu]}]}}}

  cpu-0:
    <<: *server
    profiles: [cpu-replicas]
  cpu-1:
    <<: *server
    profiles: [cpu-replicas]
  cpu-balancer:
    <<: *balancer
    profiles: [cpu-replicas]
    environment: {REPLICAS: "cpu-0:8000,cpu-1:8000", MAX_BODY_MB: "${NOLAN_MAX_BODY_MB:-64}"}

  gpu-0:
    <<: *gpu-server
    profiles: [gpu-replicas]
    deploy: {resources: {reservations: {devices: [{driver: nvidia, device_ids: ["0"], capabilities: [gpu]}]}}}
  gpu-1:
    <<: *gpu-server
    profiles: [gpu-replicas]
    deploy: {resources: {reservations: {devices: [{driver: nvidia, device_ids: ["1"], capabilities: [gpu]}]}}}
  gpu-balancer:
    <<: *balancer
    profiles: [gpu-replicas]
    environment: {REPLICAS: "gpu-0:8000,gpu-1:8000", MAX_BODY_MB: "${NOLAN_MAX_BODY_MB:-64}"}

  prometheus:
    image: prom/prometheus:v3.13.1
    profiles: [monitoring]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/chart/files/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:13.2.3
    profiles: [monitoring]
    ports: ["127.0.0.1:3000:3000"]
    environment:  # read-only, with no account and so no password
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/nolan.json
    volumes:
      - ./deploy/compose/grafana-datasource.yml:/etc/grafana/provisioning/datasources/nolan.yml:ro
      - ./deploy/compose/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/nolan.yml:ro
      - ./deploy/chart/files/dashboard.json:/etc/grafana/dashboards/nolan.json:ro
    restart: unless-stopped

volumes:
  models:
  prometheus:
