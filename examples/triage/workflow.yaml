id: triage
description: Labels a support ticket, and sums it up in one line.

# Embedded models cost nothing. These prices are stand-ins, in dollars per million tokens, so that
# budgets and savings have figures to work with.
models:
  cheap: {model: "local:small", price: {input: 0.10, output: 0.40}}
  strong: {model: "local:large", price: {input: 2.00, output: 8.00}}

routers:
  # `other` is what a small model says when it is lost, so that answer gets a second opinion.
  cheap-first: {cascade: [cheap, strong], accept: "output.label != 'other'"}

steps:
  - id: classify
    model: cheap-first
    instructions: >-
      Label the support ticket. billing: charges, invoices and refunds. shipping: parcels and delivery.
      account: passwords, signing in and profiles. bug: the app or site is broken. other: anything else.
    examples:
      - {input: "You took the payment twice.", output: {label: billing}}
      - {input: "The app closes when I tap Search.", output: {label: bug}}
      - {input: "Where is my parcel?", output: {label: shipping}}
      - {input: "Do you sponsor sports teams?", output: {label: other}}
      - {input: "I can't remember my password.", output: {label: account}}
    input: "{{.input.text}}"
    output_schema:
      type: object
      properties:
        label: {enum: [billing, shipping, account, bug, other]}
      required: [label]
      additionalProperties: false
    temperature: 0
    max_tokens: 24

  - id: summarise
    model: strong
    instructions: Write a subject line of at most six words for the support ticket.
    examples:
      - {input: "I looked at my statement and you took the payment twice.", output: Payment taken twice}
      - {input: "It has been a week now. Where is my parcel?", output: Parcel is a week late}
    input: "{{.input.text}}"
    temperature: 0
    max_tokens: 32

output:
  label: "{{.classify.label}}"
  summary: "{{.summarise}}"
