name: fixer
description: Turns one finding into a pull request
checkout: {setup: npm ci, cache: [node_modules]}
verify: npm test
publish: pull_request
instances: {max_concurrent: 2}
docker: {egress: [registry.npmjs.org]}
