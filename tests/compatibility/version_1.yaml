# A version 1 cassette with every key of the format. It must open, whole, in every release: never edit it.
version: 1
origin: scripted
description: Every key of version 1.
recorded_at: 2026-06-01T12:00:00Z
api_version: 2023-06-01
betas: [some-beta-2026-01-01]
turns:
- at: 0
  request:
    model: claude-sonnet-5
    max_tokens: 100
    system: &system You are terse.
    tool_choice: {type: auto}
    tools: [{name: lookup, input_schema: {type: object}}]
    messages: [{role: user, content: First}]
  faults: [overloaded, {type: delay, seconds: 0}, {type: rate_limited, times: 1}]
  response:
  - thinking: Hm.
  - {name: lookup, id: toolu_a, input: {country: NO, date: 2026-06-01}}
  - {name: lookup, id: toolu_b}
  results: [one, {content: down, is_error: true}]
- response: First done.
- request: {model: claude-sonnet-5, max_tokens: 100, messages: [{role: user, content: Count me}]}
  endpoint: count_tokens
  input_tokens: 12
  extra: {context_management: null}
- continues: 2
  at: 3.5
  api_version: 2026-10-21
  betas: []
  keep: 0
  unset: [tool_choice]
  request: {messages: [{role: assistant, content: First done.}, {role: user, content: Again}]}
  response:
    id: msg_full
    type: message
    role: assistant
    model: claude-sonnet-5
    content: [{type: tool_use, id: toolu_c, name: lookup, input: {}}]
    stop_reason: tool_use
    usage: {input_tokens: 40, output_tokens: 7}
  stream:
    events: [{block: 0, event: {type: novel_event}}]
    message_delta: {context_management: {applied_edits: []}}
- opens: true
  request: {model: claude-sonnet-5, max_tokens: 100, system: *system, messages: [{role: user, content: Busy}]}
  error: {status: 402, message: No credit, headers: {x-should-retry: false}}
- request: {model: claude-sonnet-5, max_tokens: 100, messages: [{role: user, content: Broken}]}
  error: {status: 403, body: Forbidden by a gateway}
- request: {model: claude-sonnet-5, max_tokens: 100, messages: [{role: user, content: Cut}]}
  response: {content: [{name: lookup}], stop_reason: max_tokens}
  stream: {partial_json: {'0': '{"a'}, end: cut, block_closed: true, connection_lost: false}
- request: {model: claude-sonnet-5, max_tokens: 100, messages: [{role: user, content: Script}]}
  response: {content: [{name: lookup, from_code: true}], container: true}
- faults: [{type: max_tokens_mid_call, tool: lookup, input: {a: 1}}]
