global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: cmdrift # The alert rules select this name.
    static_configs:
      - targets: ["worker:9464"]
