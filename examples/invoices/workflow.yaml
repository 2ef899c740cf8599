id: invoices
description: Reads the supplier and the total from an invoice, and has a person check them.

models:
  default: local:vision

steps:
  - id: read
    files: input.file
    input: Read this invoice. Give the supplier's name and the total as JSON.
    output_schema:
      type: object
      properties:
        supplier: {type: string, maxLength: 60}
        total: {type: number}
      required: [supplier, total]
      additionalProperties: false
    max_image_size: 1024
    temperature: 0
    max_tokens: 80

  - id: review
    depends_on: read
    approval: Is this right?
    edit: read
    timeout: 3d

output: "{{.review.value}}"
