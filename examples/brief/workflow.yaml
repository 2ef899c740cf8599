id: brief
name: Brief
description: Plan, research, write and revise a short brief, and save it once a person approves.

variables:
  folder: briefs

tools:
  save: actions:save

agents:
  planner:
    instructions: List three questions that a short brief on the subject should answer.
    temperature: 0
    examples:
      - input: Heat pumps
        output:
          topics: ["How do heat pumps work?", "What are the benefits of heat pumps?", "What limits heat pumps?"]
    output_schema:
      type: object
      properties:
        topics: {type: array, minItems: 3, maxItems: 3, items: {type: string, maxLength: 150}}
      required: [topics]
  researcher:
    instructions: Answer the question in two sentences.
    temperature: 0
    examples:
      - input: How do heat pumps work?
        output: They move heat from the air or ground into a building. That takes less energy than making heat.
  writer:
    instructions: You write clear briefs of one paragraph, using only the notes that you are given.
    temperature: 0
  critic:
    instructions: Judge the brief. It is ready if it is clear and specific. Give one sentence of advice.
    temperature: 0
    examples:
      - input: Heat pumps are good. They are really good, and many people say so.
        output: {verdict: revise, advice: Replace the praise with facts from the notes.}
      - input: >-
          Heat pumps move heat from the air into a building, so they use less energy than boilers. They cut
          bills and emissions. However, they cost more to install and need good insulation.
        output: {verdict: ready, advice: Nothing needs to change.}
    output_schema:
      type: object
      properties:
        verdict: {enum: [ready, revise]}
        advice: {type: string, maxLength: 250}
      required: [verdict, advice]

steps:
  - id: plan
    agent: planner

  - id: research
    agent: researcher
    depends_on: plan
    for_each: plan.topics  # in parallel; the output is a list
    on_error: continue     # a topic that fails gives null
  - id: notes
    call: actions:gather   # goes on without one topic, but not without two
    depends_on: research

  - id: polish
    depends_on: notes
    repeat: {until: critic.verdict == "ready", max: 3}
    steps:
      - id: draft
        agent: writer
        # `previous` is the last round's `output`, and null in the first round.
        input: |-
          Notes:
          {{.notes}}
          {% if previous %}
          Your last draft: {{.previous.text}}
          The critic's advice: {{.previous.advice}}
          {% endif %}
          Summarise the notes as one paragraph on: {{.input}}
      - id: critic
        agent: critic
        depends_on: draft
    output: {text: "{{.draft}}", advice: "{{.critic.advice}}"}

  # The process may end here. The decision can come days later.
  - id: sign-off
    depends_on: polish
    approval: |-
      {{.polish.text}}

      Save this brief in the folder {{.folder}}?

  - id: publish
    tool: save
    depends_on: sign-off
    args: {folder: "{{.folder}}", title: "{{.input}}", text: "{{.polish.text}}"}
