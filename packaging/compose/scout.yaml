name: scout
working_directory: workspace
allowed_tools: [Bash]
default_prompt: Say in two sentences what is in your working directory.
