id: "@ID@"
title: "@ID@"
acl: role_granted
visitor_tools: [greet]

# Each subject's calls a day. A tenant file can set another limit for the tenant or for one subject.
config:
  - {key: daily_calls, label: Calls a day, type: int, default: 100, min: 0}
code_config:
  - {key: daily_calls, label: Calls a day, type: int, min: 0}
quotas:
  - {name: daily, config_key: daily_calls, per: call, window: day}

transport:
  kind: sandbox_stdio
  command: node
  args: [/plugin/server.mjs]
