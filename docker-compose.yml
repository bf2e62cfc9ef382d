# docker compose up --detach                                   on the CPU
# docker compose --profile gpu up --detach --scale worker=0    on NVIDIA GPUs
# docker compose exec gateway cat /secrets/cnasv_admin_token   the token to sign in with
name: cnasv

x-healthy: &healthy
  condition: service_healthy

x-often: &often
  interval: 5s
  timeout: 5s
  retries: 5
  start_period: 60s

x-server: &server
  restart: unless-stopped
  depends_on:
    credentials:
      condition: service_completed_successfully

# Each role brings the database's schema up to date as it starts.
x-role: &role
  build: .
  restart: unless-stopped
  init: true
  environment: &settings
    CNASV_SECRETS_DIR: /secrets
    HF_HOME: /data/huggingface
    # Those without a value are passed on if they are set.
    CNASV_CACHE_BYTES:
    CNASV_CHECKPOINT_SECONDS:
    CNASV_HOROVOD:
    CNASV_LEASE_SECONDS:
    CNASV_MAX_UPLOAD_BYTES:
    CNASV_STALL_SECONDS:
    CUDA_VISIBLE_DEVICES:
    HF_ENDPOINT:
    HF_HUB_OFFLINE:
    NCCL_CUMEM_HOST_ENABLE:
    NCCL_DEBUG:
    NCCL_IB_DISABLE:
    NCCL_P2P_DISABLE:
    NCCL_P2P_LEVEL:
    NCCL_SHM_DISABLE:
  volumes:
    - secrets:/secrets:ro
  depends_on:
    postgres: *healthy
    redis: *healthy
    minio: *healthy

x-worker: &worker
  <<: *role
  command: cnasv worker
  stop_grace_period: 2m # For running jobs to store their checkpoints.
  volumes:
    - secrets:/secrets:ro
    - cache:/data
  healthcheck:
    <<: *often
    test: find /data/worker.healthy -mmin -1 | grep -q .

services:
  credentials:
    build: .
    command: python /opt/credentials.py /secrets postgres:5432 redis:6379 minio:9000
    volumes:
      - secrets:/secrets

  postgres:
    <<: *server
    image: postgres:19
    environment:
      POSTGRES_USER: cnasv
      POSTGRES_DB: postgres
      POSTGRES_PASSWORD_FILE: /secrets/postgres
    volumes:
      - secrets:/secrets:ro
      - postgres:/var/lib/postgresql
    healthcheck:
      <<: *often
      test: pg_isready --host 127.0.0.1 --username cnasv --dbname postgres

  redis:
    <<: *server
    image: redis:8
    command: redis-server /secrets/redis.conf
    volumes:
      - secrets:/secrets:ro
    healthcheck:
      <<: *often
      test: REDISCLI_AUTH=$$(cat /secrets/redis) redis-cli ping | grep -q PONG

  minio:
    <<: *server
    # MinIO no longer publishes images. This is a maintained fork of it.
    image: ${CNASV_MINIO_IMAGE:-pgsty/silo:RELEASE.2026-11-12T00-00-00Z}
    command: server /data
    environment:
      MINIO_ROOT_USER: cnasv
      MINIO_ROOT_PASSWORD_FILE: /secrets/minio
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
      MINIO_CALLHOME_ENABLE: "off"
    volumes:
      - secrets:/secrets:ro
      - minio:/data
    healthcheck:
      <<: *often
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9000/minio/health/live"]

  gateway:
    <<: *role
    command: cnasv gateway --host 0.0.0.0 --port 8000
    ports:
      # It speaks plain HTTP, so by default only this machine, or a TLS proxy on it, reaches it.
      - ${CNASV_LISTEN:-127.0.0.1:8000}:8000
    healthcheck:
      <<: *often
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:8000/healthz")

  monitor:
    <<: *role
    command: cnasv monitor
    healthcheck:
      <<: *often
      test: find /data/monitor.healthy -mmin -1 | grep -q .

  worker:
    <<: *worker
    environment:
      <<: *settings
      CNASV_WORKER_NAME: compose-cpu
      CNASV_SLOTS: ${CNASV_SLOTS:-1}

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      dockerfile: Dockerfile.gpu
    shm_size: 2gb # NCCL passes gradients between a machine's GPUs through it.
    environment:
      <<: *settings
      CNASV_WORKER_NAME: compose-gpu
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  secrets:
  postgres:
  minio:
  cache:
