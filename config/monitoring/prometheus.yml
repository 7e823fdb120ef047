# Scrapes the three brokers of `keelmq cluster`:
#   prometheus --config.file=config/monitoring/prometheus.yml
# docs/monitoring.md describes the metrics.

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The rule KeelmqNodeDown looks for this job's name.
  - job_name: keelmq
    static_configs:
      - targets: ["127.0.0.1:10914", "127.0.0.1:10924", "127.0.0.1:10934"]
    # With access control and TLS:
    # basic_auth: {username: prometheus, password_file: /etc/prometheus/keelmq.secret}
    # scheme: https
    # tls_config: {ca_file: /etc/prometheus/keelmq-ca.pem}
