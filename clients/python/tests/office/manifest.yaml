id: office
acl: always
role_config:
  - {key: floor, type: int, default: 3}
tables:
  - {name: items, columns: [{name: title, type: string}]}
transport:
  kind: sandbox_stdio
  command: /plugin/venv/bin/python
  args: [/plugin/server.py]
  multiplex: true
  sandbox:
    host_ops:
      [capstore.insert, capstore.query_records, capstore.count, capstore.update, capstore.delete, capstore.delete_by_id,
       capstore.claim, capstore.release, data.query]
