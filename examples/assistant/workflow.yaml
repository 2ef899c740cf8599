id: assistant
name: Assistant
description: >-
  Answer each message on the smallest model that suits it. Each embedded model downloads when it is first
  needed: 269 MB, 724 MB and 3.4 GB.

# The steps use only these aliases, so `--config hosted.yaml` moves them all.
models:
  classifier: local:small
  light: {model: "local:tiny", temperature: 0}     # 269 MB
  medium: {model: "local:small", temperature: 0}   # 724 MB
  strong: {model: "local:large", temperature: 0}   # 3.4 GB

routers:
  by-complexity:
    by: labels.complexity
    choices: {simple: light, moderate: medium, complex: strong}

variables:
  prompts:
    question: You are a knowledgeable assistant. Reply with a short, direct answer.
    request: You are a capable assistant. Do what the user asks, without preamble.
    greeting: You are a friendly assistant. Greet the user in one sentence and offer to help.
    complaint: You are a patient support agent. Apologise, and suggest one next step.
    unknown: You are a helpful assistant. If the message is unclear, ask what the user needs.

agents:
  classifier:
    model: classifier
    temperature: 0
    instructions: >-
      Classify the message. Its intent is question, request, greeting, complaint or unknown. Its complexity is
      simple (small talk or one fact), moderate (how or why, or a short task) or complex (deep analysis or design).
    examples:
      - {input: Good morning, output: {intent: greeting, complexity: simple}}
      - {input: "How are vaccines made?", output: {intent: question, complexity: moderate}}
      - {input: "What is the capital of Peru?", output: {intent: question, complexity: simple}}
      - {input: blue seven asdf, output: {intent: unknown, complexity: moderate}}
      - input: Analyse the causes of inflation and their consequences for trade policy
        output: {intent: request, complexity: complex}
      - {input: "Why do cats purr?", output: {intent: question, complexity: moderate}}
      - {input: My order is late again and nobody answers, output: {intent: complaint, complexity: moderate}}
      - {input: Write a short email to my landlord, output: {intent: request, complexity: moderate}}
      - {input: "Who painted the Mona Lisa?", output: {intent: question, complexity: simple}}
      - input: Which theory of consciousness is strongest, and what would it mean for medicine?
        output: {intent: question, complexity: complex}
      - {input: Give me ideas for a birthday party, output: {intent: request, complexity: moderate}}
      - input: Discuss the mathematics behind modern encryption, with its limits
        output: {intent: request, complexity: complex}
      - {input: "How do banks make money?", output: {intent: question, complexity: moderate}}
    output_schema:
      type: object
      properties:
        intent: {enum: [question, request, greeting, complaint, unknown]}
        complexity: {enum: [simple, moderate, complex]}
      required: [intent, complexity]

steps:
  - id: classify
    agent: classifier
    once: true          # a conversation keeps the labels of its first message
    on_error: continue  # an unusable answer gives null

  - id: labels
    depends_on: classify
    value:
      intent: "{{ classify.intent | default('unknown') }}"
      complexity: "{{ classify.complexity | default('moderate') }}"

  - id: reply
    depends_on: labels
    model: by-complexity
    instructions: "{{ prompts[labels.intent] }}"
    input: "{{.input}}"
    memory: 10  # turns

output:
  response: "{{.reply}}"
  intent: "{{.labels.intent}}"
  complexity: "{{.labels.complexity}}"
  model: "{{.meta.reply.model}}"
