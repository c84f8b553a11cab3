global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  # The alert PhasedDown goes by this job's name.
  - job_name: phased
    file_sd_configs:
      - files: [targets.yml]
