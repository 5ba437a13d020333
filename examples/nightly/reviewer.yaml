name: reviewer
description: Reads the night's fixes, and posts what it makes of them
hooks:
  after_run: [{type: slack, channel_id: "${SLACK_CHANNEL}", on_events: [completed]}]
