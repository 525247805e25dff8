# One machine. See docs/docker.md.
name: kgagent

services:
  kgagent:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    ports:
      - ${KGAGENT_PUBLISH:-127.0.0.1:8000}:8000
    volumes:
      - data:/data
    environment: # a name with no value is passed on from your shell
      KGAGENT_MODEL:
      KGAGENT_MODEL_URL:
      KGAGENT_DAILY_COST_USD:
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      OLLAMA_HOST: http://ollama:11434
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 30s # for the steps under way

  ollama:
    image: ollama/ollama
    profiles: [ollama]
    volumes:
      - models:/root/.ollama
    restart: unless-stopped

volumes:
  data:
  models:
