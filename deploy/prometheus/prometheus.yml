global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: labelassign
    dns_sd_configs: # every container that answers to the name
      - names: [labelassign]
        type: A
        port: 9464
        refresh_interval: 5s
