name: reviewer
description: Reviews pull requests, and asks before it runs anything but git
runtime: sdk
# The clone has every branch, so the job needs no network and no token.
checkout: https://github.com/team/app.git
allowed_tools: ["Bash(git diff *)", "Bash(git log *)", "Bash(git show *)"]
approvals: ask
docker:
  enabled: true
  network: none
schedules:
  pull-request:
    type: webhook
    prompt: Review the pull request in this event. Its branch is under origin/.
hooks:
  after_run:
    - {type: slack, channel_id: "${SLACK_CHANNEL}"}
  on_approval:
    - {type: slack, channel_id: "${SLACK_CHANNEL}"}
