# Lets workers on other machines reach the three servers, at an address on a network you trust:
# CNASV_ADDRESS=10.0.0.1 docker compose -f docker-compose.yml -f deploy/compose.network.yml up -d
services:
  postgres:
    ports: ["${CNASV_ADDRESS:?}:15432:5432"]
  redis:
    ports: ["${CNASV_ADDRESS:?}:16379:6379"]
  minio:
    ports: ["${CNASV_ADDRESS:?}:19000:9000"]
