version: 1
origin: scripted
description: The auditor checks an order, the hook denies too large a refund, and a smaller one is paid.
turns:
  - response:
      content:
        - name: Agent
          input: {description: Audit, prompt: Check order 7., subagent_type: auditor, run_in_background: false}
  - response:
      content:
        - {name: mcp__shop__refund, input: {amount: 250}}
  - response:
      content:
        - {name: mcp__shop__refund, input: {amount: 100}}
  - response:
      content: [I have refunded 100 euros.]
  - when: {system: You audit orders}
    response:
      content: [Order 7 is genuine.]
