# tuppence run assistant "Hi there!" --config assistant/hosted.yaml
# It needs OPENAI_API_KEY. Each entry replaces the workflow's model of that name.
models:
  classifier: openai:gpt-6-luna
  light: openai:gpt-6-luna
  medium: openai:gpt-6.1-terra
  strong: openai:gpt-6.2-sol
budget: 0.25  # US dollars for one message
