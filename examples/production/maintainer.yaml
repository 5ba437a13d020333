name: maintainer
description: Keeps a repository's dependencies current
allowed_tools: [Bash]
# drover pushes with GITHUB_TOKEN, which stays outside the container.
checkout:
  repo: https://github.com/team/app.git
  setup: npm ci
  cache: [node_modules]
verify: npm test
publish:
  as: pull_request
  protected: [.github/, .claude/, test/]
docker:
  egress: [registry.npmjs.org]
schedules:
  nightly:
    type: cron
    cron: "0 3 * * *"
    prompt: Update the dependencies, and fix what that breaks.
