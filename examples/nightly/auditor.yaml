name: auditor
description: Finds bugs, and changes nothing
output_schema:
  type: object
  required: [findings]
  properties:
    findings:
      type: array
      maxItems: 5
      items:
        type: object
        required: [file, problem]
        properties:
          file: {type: string}
          problem: {type: string, description: "What goes wrong, and an input that shows it"}
schedules:
  nightly:
    type: cron
    cron: "0 2 * * *"
    prompt: Look for bugs in the commits of the last day. Report only those that you have reproduced.
    then:
      - agent: fixer
        for_each: findings
        prompt: Fix this finding with the smallest change, and add a test for it.
      - agent: reviewer
        when: findings.length
        on_failure: continue
        prompt: >-
          Review each of these fixes. Its branch is under origin/ in your clone.
          Say which are safe to merge, and which findings still need a person.
