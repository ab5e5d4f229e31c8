# yaml-language-server: $schema=../schemas/cassette.schema.json
version: 1
origin: scripted
description: Eight separate questions over the same 14 tools, with a cache marker on the last tool.
turns:
- request:
    model: claude-sonnet-5
    max_tokens: 4096
    tools: &tools1
    - name: get_project_status
      description: Look up the project status of one construction project, as it stands today or as it stood on an earlier date. Use it only when the answer depends on the records of a particular project, and never for general advice. It reads records and changes nothing. An unknown project gives an error.
      input_schema: &input_schema1
        type: object
        properties:
          project_id: {type: string, description: 'The project''s id, such as P-104.'}
          as_of: {type: string, description: 'A date, as YYYY-MM-DD. Leave it out for today.'}
        required: [project_id]
    - name: get_site_weather
      description: Look up the site weather of one construction project, as it stands today or as it stood on an earlier date. Use it only when the answer depends on the records of a particular project, and never for general advice. It reads records and changes nothing. An unknown project gives an error.
      input_schema: *input_schema1
    - name: get_permit_state
      description: Look up the permit state of one construction project, as it stands today or as it stood on an earlier date. Use it only when the answer depends on the records of a particular project, and never for general advice. It reads records and changes nothing. An unknown project gives an error.
      input_schema: *input_schema1
    - name: get_crew_roster
      description: Look up the crew roster of one construction project, as it stands today or as it stood on an earlier date. Use it only when the answer depends on the records of a particular project, and never for general advice. It reads records and changes nothing. An unknown project gives an error.
      input_schema: *input_schema1
    - name: get_budget_report
      description: Look up the budget report of one construction project, as it stands today or as it stood on an earlier date. Use it only when the answer depends on the records of a particular project, and never for general advice. It reads records and changes nothing. An unknown project gives an error.
      input_schema: *input_schema1
    - name: get_invoice_list
      description: Look up the invoice list of one construction project, as it stands today or as it stood on an earlier date. Use it only when the answer depends on the records of a particular project, and never for general advice. It reads records and changes nothing. An unknown project gives an error.
      input_schema: *input_schema1
    - name: get_delivery_schedule
      description: Look up the delivery schedule of one construction project, as it stands today or as it stood on an earlier date. Use it only when the answer depends on the records of a particular project, and never for general advice. It reads records and changes nothing. An unknown project gives an error.
      input_schema: *input_schema1
    - name: get_inspection_log
      description: Look up the inspection log of one construction project, as it stands today or as it stood on an earlier date. Use it only when the answer depends on the records of a particular project, and never for general advice. It reads records and changes nothing. An unknown project gives an error.
      input_schema: *input_schema1
    - name: get_incidents
      description: Look up the incidents of one construction project, as it stands today or as it stood on an earlier date. Use it only when the answer depends on the records of a particular project, and never for general advice. It reads records and changes nothing. An unknown project gives an error.
      input_schema: *input_schema1
    - name: get_equipment
      description: Look up the equipment of one construction project, as it stands today or as it stood on an earlier date. Use it only when the answer depends on the records of a particular project, and never for general advice. It reads records and changes nothing. An unknown project gives an error.
      input_schema: *input_schema1
    - name: get_drawing_revisions
      description: Look up the drawing revisions of one construction project, as it stands today or as it stood on an earlier date. Use it only when the answer depends on the records of a particular project, and never for general advice. It reads records and changes nothing. An unknown project gives an error.
      input_schema: *input_schema1
    - name: get_change_orders
      description: Look up the change orders of one construction project, as it stands today or as it stood on an earlier date. Use it only when the answer depends on the records of a particular project, and never for general advice. It reads records and changes nothing. An unknown project gives an error.
      input_schema: *input_schema1
    - name: get_supplier_contacts
      description: Look up the supplier contacts of one construction project, as it stands today or as it stood on an earlier date. Use it only when the answer depends on the records of a particular project, and never for general advice. It reads records and changes nothing. An unknown project gives an error.
      input_schema: *input_schema1
    - name: get_milestone_dates
      description: Look up the milestone dates of one construction project, as it stands today or as it stood on an earlier date. Use it only when the answer depends on the records of a particular project, and never for general advice. It reads records and changes nothing. An unknown project gives an error.
      input_schema: *input_schema1
      cache_control: {type: ephemeral}
    messages:
    - role: user
      content: Which tool tells me whether the council has approved the building permit for one of our projects?
  response: Use `get_permit_state`, with the project's id.
- request:
    model: claude-sonnet-5
    max_tokens: 4096
    tools: *tools1
    messages:
    - role: user
      content: We want to pour concrete this week. Which tool gives me the weather at the site for the next few days?
  response: Use `get_site_weather`, with the project's id.
- request:
    model: claude-sonnet-5
    max_tokens: 4096
    tools: *tools1
    messages:
    - role: user
      content: I need to know who is working on one of our sites today, and in which trade. Which tool should I use for that?
  response: Use `get_crew_roster`, with the project's id.
- request:
    model: claude-sonnet-5
    max_tokens: 4096
    tools: *tools1
    messages:
    - role: user
      content: A client says that we billed them twice for one job. Which tool lists the invoices of their project?
  response: Use `get_invoice_list`, with the project's id.
- request:
    model: claude-sonnet-5
    max_tokens: 4096
    tools: *tools1
    messages:
    - role: user
      content: The steel for the second floor has still not arrived. Which tool shows when the next delivery is due?
  response: Use `get_delivery_schedule`, with the project's id.
- request:
    model: claude-sonnet-5
    max_tokens: 4096
    tools: *tools1
    messages:
    - role: user
      content: Which tool tells me whether the formwork passed its last inspection, and who signed it off?
  response: Use `get_inspection_log`, with the project's id.
- request:
    model: claude-sonnet-5
    max_tokens: 4096
    tools: *tools1
    messages:
    - role: user
      content: The crew may be using an old drawing. Which tool shows the latest revision of each one?
  response: Use `get_drawing_revisions`, with the project's id.
- request:
    model: claude-sonnet-5
    max_tokens: 4096
    tools: *tools1
    messages:
    - role: user
      content: The owner asks when the roof will be finished. Which tool has the dates of the milestones?
  response: Use `get_milestone_dates`, with the project's id.
