# The gateway and the dashboard, with their store in PostgreSQL. docs/operating.md explains it.
services:
  tuppence:
    build: .
    command: [serve, --host, 0.0.0.0, --config, /etc/tuppence/gateway.yaml, --log-format, json]
    environment:
      TUPPENCE_DB: postgresql://tuppence@postgres/tuppence
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      TUPPENCE_API_KEY: ${TUPPENCE_API_KEY:?set it in .env}
      OPENAI_API_KEY:
      ANTHROPIC_API_KEY:
    configs:
      - source: gateway
        target: /etc/tuppence/gateway.yaml
    ports:
      - 127.0.0.1:8080:8080  # put a proxy with TLS in front before you open it to other machines
    depends_on:
      postgres:
        condition: service_healthy
    init: true
    restart: unless-stopped
    stop_grace_period: 15s

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: tuppence
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - store:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tuppence]
      interval: 2s
      retries: 30
    restart: unless-stopped

configs:
  gateway:
    content: |
      gateway:
        models: ["openai:*", "anthropic:*"]
      budgets:
        - {name: everything, limit: 10, per: day}

volumes:
  store:
