- id: messages-replay-check
  name: check Messages API recordings
  description: Checks cassettes and other tools' recordings for schema errors, broken rules and secrets.
  entry: messages-replay check --skip-unrelated
  language: python
  files: '(?i)\.(ya?ml|json|har)(\.gz)?$|(^|/)cassettes/'
  require_serial: true
