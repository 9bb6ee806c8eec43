id: "@ID@"
title: "@ID@"
acl: role_granted
visitor_tools: [greet]

# A tenant file can set these for the tenant, and `daily_calls` for one subject too.
config:
  - {key: greeting, label: Greeting, type: string, default: Hello}
  - {key: daily_calls, label: Calls a day, type: int, default: 100, min: 0}
code_config:
  - {key: daily_calls, label: Calls a day, type: int, min: 0}
quotas:
  - {name: daily, config_key: daily_calls, per: call, window: day}

transport:
  kind: sandbox_stdio
  command: /plugin/venv/bin/python
  args: [/plugin/server.py]
  sandbox:
    # All that the server may ask of the host. Each method in capmesh_capability.py names its op.
    host_ops: [capconfig.get, capstore.insert, capstore.count]
