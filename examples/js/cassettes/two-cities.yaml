version: 1
origin: scripted
description: Two forecasts in one response.
turns:
- response:
  - {name: get_weather, input: {city: Oslo}}
  - {name: get_weather, input: {city: Rome}}
- response: Rome is warmer.
