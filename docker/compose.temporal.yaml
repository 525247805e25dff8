# A server, Temporal and workers. See docs/docker.md.
name: kgagent-temporal

x-kgagent: &kgagent
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      EXTRAS: mcp,otel,temporal
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 30s # for the steps under way

x-settings: &settings # a name with no value is passed on from your shell
  KGAGENT_TEMPORAL: temporal:7233
  WORKER_TOKEN_FILE: /secrets/workers
  KGAGENT_MODEL:
  KGAGENT_MODEL_URL:
  KGAGENT_DAILY_COST_USD:
  ANTHROPIC_API_KEY:
  OPENAI_API_KEY:
  OPENAI_BASE_URL:

services:
  kgagent:
    <<: *kgagent
    environment: *settings
    ports:
      - ${KGAGENT_PUBLISH:-127.0.0.1:8000}:8000
    volumes:
      - data:/data
      - secrets:/secrets
    depends_on:
      temporal:
        condition: service_healthy

  worker:
    <<: *kgagent
    command: [worker]
    environment:
      <<: *settings
      KGAGENT_STORE: http://kgagent:8000
    volumes:
      - secrets:/secrets:ro
    healthcheck:
      disable: true # it listens on no port
    deploy:
      replicas: 3
    depends_on:
      kgagent:
        condition: service_healthy

  temporal: # the development server; it has no authentication, so it publishes no port
    image: temporalio/temporal
    command: [server, start-dev, --headless, --ip, 0.0.0.0]
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, --namespace, default]
      interval: 5s
      start_period: 30s
    restart: unless-stopped

volumes:
  data:
  secrets:
