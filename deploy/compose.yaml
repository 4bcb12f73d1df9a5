# docker compose -f deploy/compose.yaml up --build, then open http://127.0.0.1:8080/writeskew/
# With --profile explore before `up`, it also runs callers' SQL. Read docs/hosting.md first.
name: writeskew

x-locked-down: &locked-down
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-replica: &replica
  <<: *locked-down
  build: ..
  cpus: 2
  mem_limit: 768m
  stop_grace_period: 25s
  environment:
    WRITESKEW_TRUSTED_PROXIES: 172.28.0.10
    WRITESKEW_METRICS_PORT: "9464"
    WRITESKEW_CORS_ORIGINS: ${WRITESKEW_CORS_ORIGINS:-}
    WRITESKEW_FRAME_ANCESTORS: ${WRITESKEW_FRAME_ANCESTORS:-}

# Addresses are fixed, so that a replica made anew is where nginx expects it.
services:
  gateway:
    <<: *locked-down
    image: nginxinc/nginx-unprivileged:1.28-alpine
    # Loopback only, until nginx.conf has your authentication and TLS.
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    tmpfs: ["/tmp:mode=1777"]
    networks:
      default: { ipv4_address: 172.28.0.10 }
      explore: { ipv4_address: 172.28.1.10 }
    depends_on:
      replica-1: { condition: service_healthy }
      replica-2: { condition: service_healthy }

  replica-1:
    <<: *replica
    networks:
      default: { ipv4_address: 172.28.0.11 }

  replica-2:
    <<: *replica
    networks:
      default: { ipv4_address: 172.28.0.12 }

  explorer:
    <<: *locked-down
    profiles: [explore]
    build: { context: .., target: explore }
    cpus: 2
    # Two explorations at once, each with its memory and its disk, which is memory here too.
    mem_limit: 2g
    tmpfs: ["/tmp:mode=1777,size=768m"]
    pids_limit: 256
    stop_grace_period: 25s
    environment:
      WRITESKEW_TRUSTED_PROXIES: 172.28.1.10
      WRITESKEW_METRICS_PORT: "9464"
      WRITESKEW_EXPLORE_HOSTS: ${WRITESKEW_EXPLORE_HOSTS:-}
    networks:
      explore: { ipv4_address: 172.28.1.11 }

networks:
  # From here, no route leads to the replicas or to the internet.
  explore:
    internal: true
    ipam:
      config:
        - subnet: 172.28.1.0/24
  default:
    ipam:
      config:
        - subnet: 172.28.0.0/24
