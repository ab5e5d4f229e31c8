# yaml-language-server: $schema=../schemas/cassette.schema.json
version: 1
origin: scripted
description: A script calls tools from a container, the turn pauses, and a second script finishes the work.
turns:
- request:
    model: claude-sonnet-5
    max_tokens: 4096
    tools:
    - {type: code_execution_20260120, name: code_execution}
    - name: list_employees
      description: The ids of a team's engineers.
      input_schema:
        type: object
        properties:
          team: {type: string}
      allowed_callers: [code_execution_20260120]
    - name: get_employee_hours
      description: One engineer's billable and available hours for a month.
      input_schema:
        type: object
        properties:
          employee_id: {type: string}
          month: {type: string}
        required: [employee_id]
      allowed_callers: [code_execution_20260120]
    messages:
    - {role: user, content: Which survey engineer billed fewer hours in November?}
  response:
  - type: server_tool_use
    name: code_execution
    input:
      code: |
        team = json.loads(await list_employees(team="survey"))
  - {name: list_employees, input: {team: survey}, from_code: true}
  results:
  - '["E-01", "E-02"]'
- response:
  - Now their hours.
  - type: server_tool_use
    name: code_execution
    input:
      code: |
        sheets = await asyncio.gather(*(get_employee_hours(employee_id=e, month="2026-11") for e in team))
        print(min(map(json.loads, sheets), key=lambda sheet: sheet["billable"]))
- response:
  - {name: get_employee_hours, input: {employee_id: E-01, month: 2026-11}, from_code: true}
  - {name: get_employee_hours, input: {employee_id: E-02, month: 2026-11}, from_code: true}
  results:
  - '{"employee_id": "E-01", "billable": 141, "available": 168}'
  - '{"employee_id": "E-02", "billable": 103, "available": 168}'
- response:
  - type: code_execution_tool_result
    content:
      type: code_execution_result
      stdout: "{'employee_id': 'E-02', 'billable': 103, 'available': 168}\n"
      stderr: ''
      return_code: 0
      content: []
  - E-02, with 103 billable hours against 141.
