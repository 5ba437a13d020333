name: fixer
description: Turns issues into pull requests, and answers their reviews
default_prompt: Make the smallest change that resolves the issue, with a test.
checkout: {setup: npm ci, cache: [node_modules]}
verify: npm test
publish: pull_request
work_source: {poll: 1m}
instances: {max_concurrent: 3}
docker: {egress: [registry.npmjs.org]}
