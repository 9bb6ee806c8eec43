id: "@ID@"
title: "@ID@"
acl: role_granted
visitor_tools: [greet]

# A tenant file can set these for the tenant, and the limit on calls for one subject too.
config:
  - {key: greeting, label: Greeting, type: string, default: Hello}
  - {key: daily_calls, label: Calls a day, type: int, default: 100, min: 0}
code_config:
  - {key: daily_calls, label: Calls a day, type: int, min: 0}
quotas:
  - {name: daily, config_key: daily_calls, per: call, window: day}

transport:
  kind: sandbox_stdio
  command: node
  args: [/plugin/server.mjs]
  sandbox:
    # The server can ask the host for these and nothing else.
    host_ops: [capconfig.get, capstore.insert, capstore.count]
