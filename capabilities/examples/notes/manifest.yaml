id: notes.keep
title: Keep notes
acl: role_granted
raw_tool_names: true
visitor_tools: [note_add, note_list, note_delete]

config:
  - {key: max_length, label: Longest note in characters, type: int, default: 500, min: 1, max: 10000}
code_config:
  - {key: max_notes, label: Note cap, type: int, min: 0}

# The host counts each subject's notes, and hides note_add at the cap. The server has no code for it.
quota: {config_key: max_notes, collection: notes, subject_field: subject_id, tools: [note_add]}

# An answer with one of these phrases needs a successful note_add in the same turn.
claim_gate:
  tool: note_add
  phrases: ["i've saved", "i have saved", "your note is saved"]

transport:
  kind: sandbox_stdio
  command: /usr/bin/python3
  args: [/plugin/server.py]
  sandbox:
    host_ops: [capconfig.get, capstore.insert, capstore.query_records, capstore.delete_by_id]
