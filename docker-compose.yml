# A sandbox in which to try a publish. See docs/operations.md. Nothing in it is fit for production.
name: decocast

x-worker: &worker
  build: { context: ., dockerfile: deploy/Dockerfile }
  command: [run, --cluster, sandbox, --listen, "0.0.0.0:9090"]
  environment:
    NATS_URL: nats://nats:4222
    KUBECONFIG: /shared/kubeconfig
    OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
  volumes: ["shared:/shared:ro"]
  stop_grace_period: 35s
  depends_on:
    nats: { condition: service_started }
    jaeger: { condition: service_started }
    site: { condition: service_healthy }

x-script: &script
  image: denoland/deno:2.8.0
  volumes: ["shared:/shared", "./deploy/sandbox:/sandbox:ro"]

services:
  nats:
    image: nats:2.10.27
    command: [--jetstream, --store_dir, /data, --addr, 0.0.0.0]
    ports: ["127.0.0.1:4222:4222"]

  jaeger:
    image: jaegertracing/all-in-one:1.62.0
    environment:
      COLLECTOR_OTLP_HTTP_HOST_PORT: 0.0.0.0:4318
    ports: ["127.0.0.1:16686:16686", "127.0.0.1:4318:4318"]

  secrets:
    <<: *script
    command: [run, --no-config, --allow-read, --allow-write, /sandbox/secrets.ts, /shared, "https://kubernetes:6443"]

  etcd:
    image: registry.k8s.io/etcd:3.5.21-0
    entrypoint: [etcd]
    command:
      - --data-dir=/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --listen-peer-urls=http://0.0.0.0:2380

  # The certificate that the API server makes for itself is valid for the name "kubernetes".
  kubernetes:
    image: registry.k8s.io/kube-apiserver:v1.34.3
    entrypoint: [kube-apiserver]
    command:
      - --etcd-servers=http://etcd:2379
      - --bind-address=0.0.0.0
      - --cert-dir=/shared
      - --token-auth-file=/shared/tokens.csv
      - --authorization-mode=RBAC
      - --service-account-issuer=https://kubernetes:6443
      - --service-account-key-file=/shared/signing.key
      - --service-account-signing-key-file=/shared/signing.key
      - --service-cluster-ip-range=10.96.0.0/16
      - --endpoint-reconciler-type=none
      - --disable-admission-plugins=ServiceAccount
    volumes: ["shared:/shared"]
    depends_on:
      etcd: { condition: service_started }
      secrets: { condition: service_completed_successfully }

  site:
    <<: *script
    command:
      [run, --no-config, --allow-read, --allow-net, --allow-sys, /sandbox/site.ts, /shared, "https://kubernetes:6443", 0.0.0.0]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, deno, eval, "await fetch('http://127.0.0.1:8000')"]
      interval: 2s
      retries: 60
    depends_on: [kubernetes]

  worker-1: *worker
  worker-2: *worker

  # Sign in with any name, and the token that `docker compose cp console:/shared/console-token .` fetches.
  console:
    <<: *worker
    command:
      [console, --listen, "0.0.0.0:8080", --token-file, /shared/console-token, --allow-changes, --trace-url, "http://localhost:16686"]
    ports: ["127.0.0.1:8080:8080"]

volumes:
  shared:
