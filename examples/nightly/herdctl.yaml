# Each night one agent audits the repository, a second opens a pull request for each finding, and a third reviews those.
# Set GITHUB_TOKEN and SLACK_BOT_TOKEN, which no job gets, and SLACK_CHANNEL.
# `drover trigger auditor -S nightly` runs it all now.
fleet: {name: nightly}
defaults:
  allowed_tools: [Bash]
  budget: {per_job_usd: 5, per_day_usd: 30}
  checkout: https://github.com/team/app.git
  docker: {enabled: true, egress: []}
  retry: {attempts: 3, delay: 1m}
  hooks:
    on_error: [{type: slack, channel_id: "${SLACK_CHANNEL}"}]
agents:
  - path: auditor.yaml
  - path: fixer.yaml
  - path: reviewer.yaml
