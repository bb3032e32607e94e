# The scaled-out set-up. It has never met a Docker engine: docs/running.md says what was checked.
# Put POSTGRES_PASSWORD and the RETOMA_* settings of docs/running.md in a file named .env, beside this one.
x-retoma: &retoma
  build: .
  restart: unless-stopped
  stop_grace_period: 90s # charges and e-mails in flight are finished first
  env_file: .env
  environment:
    RETOMA_DATABASE_URL: postgres://retoma:${POSTGRES_PASSWORD:?make one with openssl rand -hex 32}@postgres/retoma
    RETOMA_BROKER_URL: redis://redis
    RETOMA_SECRET_KEY: ${RETOMA_SECRET_KEY:?make one with openssl rand -hex 32}
    RETOMA_PUBLIC_URL: ${RETOMA_PUBLIC_URL:?the address at which subscribers reach Retoma}
    # The host's proxy arrives from one of Docker's networks, not from 127.0.0.1.
    FORWARDED_ALLOW_IPS: ${FORWARDED_ALLOW_IPS:-172.16.0.0/12,192.168.0.0/16}
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }

services:
  web:
    <<: *retoma
    command: serve --host 0.0.0.0 --no-worker
    ports: ["127.0.0.1:8000:8000"] # for a proxy that ends TLS
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]

  worker:
    <<: *retoma
    command: worker --metrics-host 0.0.0.0 --metrics-port 9100
    deploy: { replicas: 2 }

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: retoma
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: { test: [CMD, pg_isready, -h, 127.0.0.1, -U, retoma], interval: 2s, retries: 30 }

  redis: # holds nothing that needs keeping
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, ""]
    healthcheck: { test: [CMD, redis-cli, ping], interval: 2s, retries: 30 }

volumes:
  postgres:
