id: lab
acl: always
raw_tool_names: true
visitor_tools: [{name: refund, approval: required}]
config:
  - {key: tickets, type: int, default: 1}
quotas:
  - {name: tickets, config_key: tickets, per: call, tools: [ticket]}
transport:
  kind: sandbox_stdio
  command: /usr/bin/python3
  args: [/plugin/server.py]
  multiplex: true
  timeout_s: 60
  sandbox: {host_ops: [capstore.insert, capstore.count], files: true}
