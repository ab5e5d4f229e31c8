#!/bin/sh
# One test, in curl and jq. MESSAGES_REPLAY_URL is the URL that `messages-replay serve` printed.
set -eu

fake=$(curl -sS --fail-with-body "$MESSAGES_REPLAY_URL/_replay/fakes" -d '{"turns": [{"response": "Hello from the fake"}]}')

# This stands for the code under test.
curl -sS "$(echo "$fake" | jq -r .url)/v1/messages" \
    -H 'x-api-key: dummy' -H 'anthropic-version: 2023-06-01' -H 'content-type: application/json' \
    -d '{"model": "claude-sonnet-5", "max_tokens": 100, "messages": [{"role": "user", "content": "Hi"}]}' |
    jq -r '.content[0].text'

# With -e, jq exits with 1 unless the fake passed.
curl -sS -X DELETE "$MESSAGES_REPLAY_URL/_replay/fakes/$(echo "$fake" | jq -r .id)" | jq -e '.text, .passed' -r
