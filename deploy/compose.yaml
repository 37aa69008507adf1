# One server, for this machine alone: docker compose -f deploy/compose.yaml up
name: juece

services:
  juece:
    build: ..
    image: juece:0.2.0
    environment:
      JUECE_SERVE_MODEL: ${MODEL:-quincyqiang/chinese-decision-unified-0.8b}
      JUECE_SERVE_CACHE_MB: "1024"
      JUECE_SERVE_DRAIN_SECONDS: "120"
      # Safe only while the ports below are published on loopback.
      JUECE_SERVE_INSECURE: "true"
      # Or any web page could reach those ports, by pointing its own name at loopback.
      JUECE_SERVE_ALLOW_HOST: localhost juece
      HF_ENDPOINT:
      HF_TOKEN:
    ports:
      - 127.0.0.1:50051:50051
      - 127.0.0.1:8787:8787
    volumes:
      - cache:/cache
    mem_limit: 6g
    stop_grace_period: 130s
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      # Podman 4 splits an argument at its spaces, so none has any.
      test: [CMD, wget, --quiet, --no-proxy, --tries=1, --output-document=-, "http://127.0.0.1:8787/healthz"]
      interval: 10s
      timeout: 5s
      start_period: 15m # the first start downloads the model

volumes:
  cache:
