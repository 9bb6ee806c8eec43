id: watcher
title: Watch a page
acl: always
enabled_by_default: false
resident: true
visitor_tools: [changes]
config:
  - {key: url, label: The page, type: string, default: ""}
  - {key: hosts, label: Its host, type: string_list, default: []}
  - {key: every_s, label: Seconds between two looks, type: int, default: 60, min: 1}
events:
  publishes: [page.changed]
transport:
  kind: sandbox_stdio
  command: /usr/bin/python3
  args: [/plugin/server.py]
  multiplex: true
  sandbox:
    host_ops: [capconfig.get, capstore.insert, capstore.query_records, capstore.delete_by_id, events.publish]
    egress: ["{hosts}"]
