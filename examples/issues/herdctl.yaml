# Label an issue `ready` to get a pull request, or `question` to get an answer. Set GITHUB_TOKEN, which no job gets.
fleet: {name: issues}
defaults:
  allowed_tools: [Bash]
  budget: {per_job_usd: 5, per_day_usd: 20}
  checkout: https://github.com/team/app.git
  docker: {enabled: true, egress: []}
agents:
  - path: fixer.yaml
  - path: helper.yaml
