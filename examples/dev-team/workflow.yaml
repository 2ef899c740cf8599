id: dev-team
name: Development team
description: Analyse a task, write its code and docs in parallel, then test and review them.

agents:
  analyst:
    instructions: Specify one Python function for the task, with its signature and two requirements.
    temperature: 0
    examples:
      - input: Find the longest word in a sentence
        output:
          signature: "def longest_word(sentence: str) -> str"
          requirements: [Return the longest word of the sentence., Return an empty string if there are no words.]
    output_schema:
      type: object
      properties:
        signature: {type: string, maxLength: 150}
        requirements: {type: array, minItems: 2, maxItems: 2, items: {type: string, maxLength: 200}}
      required: [signature, requirements]
  developer:
    instructions: You are a Python developer. Reply with one block of code and nothing else.
    temperature: 0
    examples:
      - input: "Write `def double(n: int) -> int`. Return twice the number."
        output: "```python\ndef double(n: int) -> int:\n    return 2 * n\n```"
  writer:
    instructions: You are a technical writer. Describe the function to its users briefly, with no code.
    temperature: 0
    examples:
      - input: "Document `def double(n: int) -> int`. Return twice the number."
        output: "`double(n)` returns twice the integer `n`."
  tester:
    instructions: You are a tester. Write three assertions for the function, one of them for an edge case.
    temperature: 0
    examples:
      - input: "```python\ndef double(n: int) -> int:\n    return 2 * n\n```"
        output: {assertions: [assert double(2) == 4, assert double(-3) == -6, assert double(0) == 0]}
    # Asked for three in words alone, a small model may never stop.
    output_schema:
      type: object
      properties:
        assertions: {type: array, minItems: 3, maxItems: 3, items: {type: string, maxLength: 150}}
      required: [assertions]
  reviewer:
    instructions: You are a code reviewer. Say in two sentences what is good and what to improve.
    temperature: 0
    examples:
      - input: |-
          Code: def mean(values): return sum(values) / len(values)
          Docs: `mean(values)` returns the average of a list.
          Tests: assert mean([1, 3]) == 2
          Review this work.
        output: The code divides the sum by the count, which is right. To improve it, handle an empty list.

steps:
  - id: analyse
    agent: analyst
    metadata: {phase: design}  # `tuppence costs --by phase` adds up the steps that share a value

  - id: code
    agent: developer
    depends_on: analyse
    input: Write `{{.analyse.signature}}`. {{ analyse.requirements | join(" ") }}
    metadata: {phase: build}
    timeout: 5m  # for each attempt
    retry_policy: {max_attempts: 2, initial_delay: 1s}
  - id: docs
    agent: writer
    depends_on: analyse
    input: Document `{{.analyse.signature}}`. {{ analyse.requirements | join(" ") }}
    metadata: {phase: build}

  # With no `input`, a step gets its dependencies' outputs. It starts when `code` ends, without waiting for `docs`.
  - id: tests
    agent: tester
    depends_on: code
    metadata: {phase: verify}
  - id: review
    agent: reviewer
    depends_on: [code, docs, tests]
    input: |-
      Code: {{.code}}
      Docs: {{.docs}}
      Tests: {{ tests.assertions | join("; ") }}
      Review this work.
    metadata: {phase: verify}

output: |-
  ## Code

  {{.code}}

  ## Docs

  {{.docs}}

  ## Tests

  ```python
  {{ tests.assertions | join("\n") }}
  ```

  ## Review

  {{.review}}
