# yaml-language-server: $schema=../schemas/cassette.schema.json
version: 1
origin: scripted
description: A web search that stops on pause_turn twice before it answers.
turns:
- request:
    model: claude-sonnet-5
    max_tokens: 2048
    tools:
    - {type: web_search_20250305, name: web_search}
    messages:
    - {role: user, content: How cold can it be when concrete is poured?}
  response:
  - I'll search for guidance.
  - {type: server_tool_use, name: web_search, input: {query: lowest temperature to pour concrete}}
  - type: web_search_tool_result
    content:
    - type: web_search_result
      url: https://example.com/cold-weather
      title: Concreting in cold weather
      encrypted_content: c2NyaXB0ZWQtcmVzdWx0LTE=
      page_age: null
  - {type: server_tool_use, name: web_search, input: {query: concrete curing below 5 degrees}}
- response:
  - One more search, on frost.
  - {type: server_tool_use, name: web_search, input: {query: protecting fresh concrete from frost}}
- response:
  - text: Keep fresh concrete above 5 °C.
    citations:
    - type: web_search_result_location
      url: https://example.com/cold-weather
      title: Concreting in cold weather
      cited_text: Fresh concrete should be kept above 5 °C.
      encrypted_index: c2NyaXB0ZWQtaW5kZXgtMQ==
  - ' Below that, heat the mix and cover it.'
