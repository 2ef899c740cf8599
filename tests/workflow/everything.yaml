id: everything
variables: {tone: friendly}
models:
  cheap: local:tiny
  strong: {model: "openai:gpt-6-luna", max_tokens: 800, fallbacks: cheap, price: {input: 0.10, output: 2}}
  house: {model: "compatible:llama", base_url: "http://localhost:8080/v1", price: free}
routers:
  by-level: {by: plan.level, choices: {simple: cheap, hard: careful}, default: cheap}
  careful: {cascade: [cheap, {agree: [cheap, house], otherwise: strong}], accept: "output | length > 3"}
tools:
  shorten: "textwrap:shorten"
  files: {mcp: "files-server --root 'my notes'", env: HOME, approval: [write]}
agents:
  helper: {description: Looks things up, tools: files}
  writer: {instructions: "Be {{.tone}}.", model: by-level, tools: [shorten, files.read, helper], memory: 5}
state: {type: object, properties: {notes: {type: array}, title: {type: string}}}
reducers: {notes: append}
steps:
  - id: plan
    name: Plan the 简报
    once: true
    examples: [{input: "{{ as written }}", output: {topics: [a], level: simple}}]
    output_schema: {type: object, properties: {topics: {type: array}, level: {enum: [simple, hard]}}}
  - id: research
    depends_on: plan
    for_each: plan.topics
    concurrency: 2
    on_error: continue
    steps:
      - {id: look-up, agent: helper, input: "{{.item}}", writes: notes}
      - {id: sum-up, depends_on: look-up, timeout: 1m30s, retry_policy: {max_attempts: 2}}
    output: "{{.sum-up}}"
  - {id: title, depends_on: plan, value: "{{ plan.topics | join(', ') }}", writes: title}
  - id: polish
    depends_on: [research, title]
    repeat: {until: "'good' in critic", max: 3}
    steps:
      - {id: draft, agent: writer, input: "{{.state.notes}} {{.previous}}"}
      - {id: critic, depends_on: draft, model: strong}
  - {id: sign-off, depends_on: polish, when: "plan.level == 'hard'", approval: "Spent {{.meta.plan.cost_usd}}"}
  - {id: save, depends_on: sign-off, tool: files.write, args: {text: "{{.polish}}"}}
  - {id: end, depends_on: [plan, polish], call: "builtins:repr", safe: true}
output: {text: "{{.polish}}", approved: "{{.sign-off.approved}}"}
