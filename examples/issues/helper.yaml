name: helper
description: Answers questions about the code, in a comment
default_prompt: Answer the question from the code, and name the files that show it. Change nothing.
work_source:
  poll: 1m
  labels: {ready: question}
