id: shop
permissions: [data:write]
visitor_tools: [{name: run, permission: data:write}, {name: spend, approval: required}, look]
config: [{key: greeting, default: unset}, {key: token, type: secret}]
role_config: [{key: looks, type: int}]
code_config: [{key: notes, type: int}, {key: token, type: secret}]
quota: {config_key: notes, collection: notes, subject_field: by, tools: [spend]}
quotas: [{config_key: looks, per: call, tools: [look]}]
tables: [{name: items, columns: [{name: name, type: string}], unique: [name]}]
events: {publishes: [sold], subscribes: [{type: sold, tool: absent}]}
transport:
  kind: sandbox_stdio
  command: python3
  args: [/plugin/server.py]
  timeout_s: 100
  secrets: {AUTH: "{token}"}
  sandbox:
    state: true
    host_ops: [capstore.insert, capstore.query, capconfig.get, data.query, events.publish, owner.meta]
