global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # By DNS, so that `docker compose up --scale streamer=3` is scraped too.
  - job_name: streamer
    dns_sd_configs:
      - names: [streamer]
        type: A
        port: 9780
        refresh_interval: 10s
