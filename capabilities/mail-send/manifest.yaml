id: mail.send
title: Send mail
version: "1"
shape: visitor_only
acl: role_granted
raw_tool_names: true
requires: [mail]
connectors: ["mail:send"]
visitor_tools: [send_email]
config:
  - key: allowed_recipients
    label: Further recipients
    description: Who may be mailed besides the visitor. Each is an address, or @example.com for a whole domain.
    type: string_list
    default: []
transport:
  kind: sandbox_stdio
  command: /plugin/capmesh
  args: [builtin, mail.send]
  multiplex: true
  timeout_s: 45
  sandbox:
    host_ops: [capconfig.get, connector.invoke]
