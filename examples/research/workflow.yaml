id: research
name: Research
description: Analyse a request, study it from three sides at once, and report as JSON.

agents:
  analyst:
    instructions: Name the subject of the request in a few words, and keep who it is for.
    temperature: 0
    # A schema fixes the shape of the answer. Examples show a small model what belongs in it.
    examples:
      - input: Should our town build more cycle lanes?
        output: {subject: cycle lanes for a town}
      - input: Should we switch our shop to card payments?
        output: {subject: switching to card payments for a shop}
      - input: Tell me about heat pumps
        output: {subject: heat pumps}
      - input: I run a small bakery and I'm thinking of selling online. Is it worth it?
        output: {subject: selling online for a small bakery}
    output_schema:
      type: object
      properties:
        subject: {type: string, maxLength: 120}
      required: [subject]

  researcher:
    instructions: You are a researcher. Give three different points, each in one sentence with its reason.
    temperature: 0
    examples:
      - input: What are the main drawbacks of heat pumps?
        output:
          points:
            - Installation is expensive, because pipes and radiators often need replacing.
            - They work poorly in draughty homes, since they heat slowly.
            - Skilled fitters are scarce, so repairs can take weeks.
      - input: What should be done first to succeed with cycle lanes for a town?
        output:
          points:
            - Count the cyclists on each road, to find where lanes are needed most.
            - Try one route for six months, so that mistakes are cheap to fix.
            - Ask shops and residents early, because they may lose parking.
    # Lists and strings are bounded, so that the JSON ends before the output limit does.
    output_schema:
      type: object
      properties:
        points: &three {type: array, minItems: 3, maxItems: 3, items: {type: string, maxLength: 250}}
      required: [points]

  editor:
    instructions: >-
      Turn the notes into a report. The key findings are three benefits and two risks. The priorities are the
      steps. The summary weighs the benefits against the risks. Use only what the notes say.
    temperature: 0
    max_tokens: 1000
    examples:
      - input: |-
          Subject: heat pumps
          Benefit: Bills fall, because they move heat instead of making it.
          Benefit: Emissions drop, as no fuel is burnt.
          Benefit: They also cool in summer.
          Risk: Installation is expensive, because radiators often need replacing.
          Risk: They work poorly in draughty homes.
          Risk: Fitters are scarce.
          Step: Insulate the home, so that a smaller pump will do.
          Step: Compare quotes, since prices vary.
          Step: Apply for a grant to cut the cost.
        output:
          key_findings:
            - "Benefit: Bills fall, because they move heat instead of making it."
            - "Benefit: Emissions drop, as no fuel is burnt."
            - "Benefit: They also cool in summer."
            - "Risk: Installation is expensive, because radiators often need replacing."
            - "Risk: They work poorly in draughty homes."
          priorities:
            - Insulate the home, so that a smaller pump will do.
            - Compare quotes, since prices vary.
            - Apply for a grant to cut the cost.
          summary: >-
            Heat pumps offer lower bills, lower emissions and summer cooling. However, they are expensive to
            install and work poorly in draughty homes. The best way to start is to insulate the home.
    # A model writes the fields in this order, so the summary can draw on the lists.
    output_schema:
      type: object
      properties:
        key_findings: {type: array, minItems: 5, maxItems: 5, items: {type: string, maxLength: 270}}
        priorities: *three
        summary: {type: string, maxLength: 700}
      required: [key_findings, priorities, summary]

steps:
  - id: analyse
    agent: analyst

  # These three depend only on `analyse`, so they run in parallel.
  - id: benefits
    agent: researcher
    depends_on: analyse
    input: What are the main benefits of {{.analyse.subject}}?
  - id: risks
    agent: researcher
    depends_on: analyse
    input: What are the main drawbacks of {{.analyse.subject}}?
  - id: first-steps
    agent: researcher
    depends_on: analyse
    input: What should be done first to succeed with {{.analyse.subject}}?

  - id: report
    agent: editor
    depends_on: [benefits, risks, first-steps]
    input: |-
      Subject: {{.analyse.subject}}
      Benefit: {{ benefits.points | join("\nBenefit: ") }}
      Risk: {{ risks.points | join("\nRisk: ") }}
      Step: {{ first-steps.points | join("\nStep: ") }}

# A template that is one expression keeps its type, so the lists stay lists.
output:
  summary: "{{.report.summary}}"
  key_findings: "{{ report.key_findings | unique | list }}"
  priorities: "{{ report.priorities | unique | list }}"
