apiVersion: v2
name: drover
description: The supervisor of a fleet of Claude Code agents. Its jobs are not pods.
type: application
version: 0.2.0
appVersion: 0.2.0
