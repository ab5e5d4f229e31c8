# yaml-language-server: $schema=../schemas/cassette.schema.json
version: 1
origin: scripted
description: Three independent lookups in one response.
turns:
- request:
    model: claude-sonnet-5
    max_tokens: 1024
    tools:
    - name: get_project_status
      description: The phase, progress and next milestone of a construction project.
      input_schema:
        type: object
        properties:
          project_id: {type: string}
        required: [project_id]
    - name: get_site_weather
      description: Tomorrow's forecast for a project's site.
      input_schema:
        type: object
        properties:
          project_id: {type: string}
        required: [project_id]
    - name: get_permit_state
      description: The state of a project's building permit.
      input_schema:
        type: object
        properties:
          project_id: {type: string}
        required: [project_id]
    messages:
    - {role: user, content: 'Can project P-104 pour concrete tomorrow? Check its status, the weather and the permit.'}
  response:
  - I'll check all three.
  - {name: get_project_status, input: {project_id: P-104}}
  - {name: get_site_weather, input: {project_id: P-104}}
  - {name: get_permit_state, input: {project_id: P-104}}
  results:
  - Foundations, 80% done. The formwork passed inspection.
  - Dry, 14 °C, light wind.
  - Approved, valid until June.
- response: Yes. The formwork has passed inspection, tomorrow is dry and mild, and the permit is valid.
