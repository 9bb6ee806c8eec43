# Each service in a container of its own. Run `docker compose up` here; docs/deployment.md has the rest.
name: capmesh

x-container: &container
  image: capmesh:local
  pull_policy: never
  read_only: true
  tmpfs: ["/tmp:exec,mode=1777"]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]

# bubblewrap makes a user namespace and mounts a /proc, which Docker's defaults forbid. Children get their own seccomp filter.
x-sandbox: &sandbox
  security_opt: [no-new-privileges, seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]

x-service: &service
  <<: *container
  restart: unless-stopped
  stop_grace_period: 45s
  healthcheck: {test: [CMD, capmesh, health], interval: 5s, timeout: 10s, start_period: 2m}

x-addresses: &addresses
  CAPMESH_REGISTRY_ADDRESS: dns:///registry:7400
  CAPMESH_CONFIG_ADDRESS: dns:///config:7411
  CAPMESH_QUOTA_ADDRESS: dns:///quota:7412
  CAPMESH_STORE_ADDRESS: dns:///store:7413
  CAPMESH_HOSTDESK_ADDRESS: dns:///hostdesk:7414
  CAPMESH_SUPERVISOR_ADDRESS: dns:///supervisor:7415
  CAPMESH_PROVIDERS_ADDRESS: dns:///providers:7416

x-environment: &environment
  <<: *addresses
  CAPMESH_DATABASE_URL: postgres://capmesh@postgres/capmesh
  OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-${COMPOSE_PROFILES:+http://jaeger:4317}}

# One volume for each key, so that a container holds only those that it needs.
x-keys:
  - &mesh-key mesh-key:/run/keys/CAPMESH_MESH_KEY:ro
  - &encryption-key encryption-key:/run/keys/CAPMESH_ENCRYPTION_KEY:ro
  - &provider-key provider-key:/run/keys/CAPMESH_PROVIDER_KEY:ro
  - &database-password database-password:/run/keys/PGPASSWORD:ro

x-after-keys: &after-keys
  keys: {condition: service_completed_successfully}

services:
  # Builds the image, and makes each key that does not exist yet.
  keys:
    <<: *container
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: [RUST_IMAGE, BASE_IMAGE, BINARY_IMAGE]
    user: root
    network_mode: none
    entrypoint: [sh, -ec]
    command:
      - |
        for key in /keys/*; do
          [ -s $$key/value ] && continue
          od -An -N32 -tx1 /dev/urandom | tr -d ' \n' > $$key/new
          sync $$key/new
          mv $$key/new $$key/value
          sync $$key
        done
    volumes:
      - mesh-key:/keys/mesh
      - admin-key:/keys/admin
      - encryption-key:/keys/encryption
      - provider-key:/keys/provider
      - database-password:/keys/database

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17-bookworm}
    command: [postgres, -c, max_connections=300]
    restart: unless-stopped
    environment: {POSTGRES_USER: capmesh, POSTGRES_PASSWORD_FILE: /run/keys/PGPASSWORD/value}
    volumes: [*database-password, "database:/var/lib/postgresql/data"]
    networks: [database]
    shm_size: 256m
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, capmesh], interval: 5s, start_period: 2m}
    depends_on: *after-keys

  store:
    <<: *service
    command: [serve, store]
    environment: {<<: *environment, CAPMESH_LISTEN: "0.0.0.0:7413"}
    volumes: [*mesh-key, *database-password]
    networks: [default, database]
    depends_on: {postgres: {condition: service_healthy}}

  providers:
    <<: *service
    command: [serve, providers]
    environment: {<<: *environment, CAPMESH_LISTEN: "0.0.0.0:7416"}
    volumes: [*mesh-key, *provider-key, *encryption-key, *database-password]
    networks: [default, database]
    depends_on: {postgres: {condition: service_healthy}}

  # Services start in any order. From here on `depends_on` is for stopping: each goes before those that it calls.
  config:
    <<: *service
    command: [serve, config, --public-url, "${PUBLIC_URL:-http://127.0.0.1:7401}"]
    environment: {<<: *environment, CAPMESH_LISTEN: "0.0.0.0:7411"}
    volumes: [*mesh-key, *encryption-key]
    depends_on: [store]

  quota:
    <<: *service
    command: [serve, quota]
    environment: {<<: *environment, CAPMESH_LISTEN: "0.0.0.0:7412"}
    volumes: [*mesh-key]
    depends_on: [config]

  hostdesk:
    <<: *service
    command: [serve, hostdesk]
    environment: {<<: *environment, CAPMESH_LISTEN: "0.0.0.0:7414"}
    volumes: [*mesh-key, *provider-key, "bridge:/run/capmesh"]
    depends_on: [config, providers]

  supervisor:
    <<: [*sandbox, *service]
    command: [serve, supervisor]
    environment: {<<: *environment, CAPMESH_LISTEN: "0.0.0.0:7415"}
    volumes: [*mesh-key, "bridge:/run/capmesh", "supervisor:/var/lib/capmesh"]
    depends_on: [hostdesk]

  registry:
    <<: *service
    command: [serve, registry, --capabilities, /etc/capmesh/capabilities]
    environment: {<<: *environment, CAPMESH_LISTEN: "0.0.0.0:7400"}
    volumes:
      - *mesh-key
      - *database-password
      - admin-key:/run/keys/CAPMESH_ADMIN_KEY:ro
      - capabilities:/etc/capmesh/capabilities
      - registry:/var/lib/capmesh
    networks: [default, database]
    ports: ["${GRPC_PORT:-127.0.0.1:7400}:7400"]
    depends_on: [quota, supervisor]

  gateway:
    <<: *service
    command: [serve, gateway, --http, "0.0.0.0:7401", --allow-host, gateway]
    environment: {<<: *environment, CAPMESH_LISTEN: "0.0.0.0:7417"}
    volumes: [*mesh-key]
    ports: ["${HTTP_PORT:-127.0.0.1:7401}:7401"]
    depends_on: [registry]

  # The command line, as admin: docker compose run --rm cli capabilities
  cli:
    <<: [*sandbox, *container]
    profiles: [cli]
    working_dir: /etc/capmesh/capabilities
    environment: {<<: *addresses, CAPMESH_SERVER: "dns:///registry:7400", CAPMESH_CAPABILITIES: /etc/capmesh/capabilities}
    volumes: ["admin-key:/run/keys/CAPMESH_KEY:ro", "capabilities:/etc/capmesh/capabilities"]

  # Choose it with COMPOSE_PROFILES=tracing, which also points the services at it. `--profile` cannot do that.
  jaeger:
    image: ${JAEGER_IMAGE:-jaegertracing/jaeger:2.15.0}
    profiles: [tracing]
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]

networks:
  database: {internal: true}

volumes:
  database:
  capabilities:
  registry:
  supervisor:
  bridge:
  mesh-key:
  admin-key:
  encryption-key:
  provider-key:
  database-password:
