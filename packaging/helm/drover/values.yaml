image:
  # Required. Build it from packaging/Dockerfile, and push it where the cluster can pull it.
  repository: ""
  # The chart's appVersion by default.
  tag: ""
imagePullSecrets: []

# The fleet's files, by their paths. A change restarts the supervisor. `null` removes one of these.
files:
  herdctl.yaml: |
    web: {token_env: DASHBOARD_TOKEN}
    defaults:
      budget: {per_job_usd: 5, per_day_usd: 20}
    agents:
      - path: agents/scout/agent.yaml
  agents/scout/agent.yaml: |
    name: scout
    default_prompt: Say in two sentences what is in your working directory.

# The supervisor's variables, such as ANTHROPIC_API_KEY and DASHBOARD_TOKEN. Name a Secret of yours, or give the values.
existingSecret: ""
secrets: {}

# How long running jobs get to finish when the pod is stopped.
stopTimeoutSeconds: 7200

# The volume for the state, the workspaces and the sessions. SQLite needs a block device, and not NFS.
persistence:
  size: 10Gi
  storageClass: ""

# The Service's ports, by name. Add `webhooks: 8081` if the fleet listens for those.
ports:
  web: 3232

# Jobs on the host run in this pod, and count against these.
resources:
  requests: {cpu: 500m, memory: 1Gi}

nodeSelector: {}
tolerations: []
