"""What a workflow is: its definition, files, templates, checks and diagrams."""
