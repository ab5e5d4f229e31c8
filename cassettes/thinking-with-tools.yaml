# yaml-language-server: $schema=../schemas/cassette.schema.json
version: 1
origin: scripted
description: Two tool rounds, each after a signed thinking block that must be sent back.
turns:
- request:
    model: claude-sonnet-5
    max_tokens: 4096
    thinking: {type: adaptive, display: summarized}
    tools:
    - name: get_permit_state
      description: The state of a project's building permit.
      input_schema: &project
        type: object
        properties:
          project_id: {type: string}
        required: [project_id]
    - name: get_site_weather
      description: Tomorrow's forecast for a project's site.
      input_schema: *project
    messages:
    - {role: user, content: Can project P-104 lift the roof trusses tomorrow?}
  response:
  - thinking: Without a permit the weather does not matter, so the permit comes first.
  - {name: get_permit_state, input: {project_id: P-104}}
  results:
  - Approved, valid until June.
- response:
  - thinking: The permit is valid. A crane lift depends on the wind.
  - {name: get_site_weather, input: {project_id: P-104}}
  results:
  - Dry, 14 °C, light wind.
- response:
  - thinking: Light wind is fine for a lift.
  - Yes. The permit is valid, and the wind will be light.
