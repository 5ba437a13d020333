fleet: {name: compose}
web: {token_env: DASHBOARD_TOKEN}
defaults:
  # An agent outside a container of its own could use the engine's socket, and so be root on the host.
  docker: {enabled: true, egress: []}
  budget: {per_job_usd: 5, per_day_usd: 20}
agents:
  - path: scout.yaml
