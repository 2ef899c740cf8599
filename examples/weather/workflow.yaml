id: weather
name: Weather
description: A controller decides, a planner plans, and an action looks the weather up on Open-Meteo.

variables:
  source: open-meteo  # or `simulated`, which needs no network
  geocoding_url: https://geocoding-api.open-meteo.com
  forecast_url: https://api.open-meteo.com

state:
  type: object
  properties:
    plan: {type: object}
    weather: {type: object}

agents:
  controller:
    instructions: Say whether the message is about the weather or about some other topic.
    temperature: 0
    examples:
      - {input: "Will it rain in Oslo tomorrow?", output: {topic: weather}}
      - {input: Tell me a joke, output: {topic: other}}
      - {input: "What is the capital of Peru?", output: {topic: other}}
      - {input: "How hot is it in Cairo?", output: {topic: weather}}
    # A small model picks between two meaningful labels far better than between true and false.
    output_schema:
      type: object
      properties:
        topic: {enum: [weather, other]}
      required: [topic]

  planner:
    instructions: Copy the place as it is written, and name the period. With no place, leave it empty.
    temperature: 0
    examples:
      - {input: "Will it rain in Oslo tomorrow?", output: {place: Oslo, period: tomorrow}}
      - {input: "How is the weather in Cairo?", output: {place: Cairo, period: now}}
      - {input: "Do I need a coat today?", output: {place: "", period: today}}
      - {input: "Forecast for Perth, Scotland this week", output: {place: "Perth, Scotland", period: week}}
      - {input: "What's it like in Lima?", output: {place: Lima, period: now}}
    output_schema:
      type: object
      properties:
        place: {type: string, maxLength: 80}
        period: {enum: [now, today, tomorrow, week]}
      required: [place, period]

steps:
  - id: validate
    call: actions:validate
  - id: controller
    agent: controller
    depends_on: validate

  - id: fallback
    depends_on: controller
    when: controller.topic == "other"
    value: I only know about the weather. Try "Will it rain in Oslo tomorrow?"

  - id: planner
    agent: planner
    depends_on: controller
    when: controller.topic == "weather"
    input: "{{.validate}}"
    writes: plan
  # Skipped when the planner is. No model words the answer, so none can invent a figure.
  - id: action
    call: actions:look_up
    depends_on: planner
    writes: weather

output: "{{ fallback or state.weather.report }}"
