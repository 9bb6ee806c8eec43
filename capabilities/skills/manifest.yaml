id: skills
title: Skills
version: "1"
shape: both
acl: role_granted
raw_tool_names: true
visitor_tools: [skill_use, skill_run_script]
owner_tools:
  - {name: skill_use, tool: owner_use}
  - {name: skill_run_script, tool: owner_run_script}
  - {name: skills.add, tool: skills_add}
  - {name: skills.list, tool: skills_list}
  - {name: skills.remove, tool: skills_remove}
config:
  - key: script_timeout_s
    label: Time for a script, in seconds
    type: int
    default: 30
    min: 1
    max: 30
transport:
  kind: sandbox_stdio
  command: /plugin/capmesh
  args: [builtin, skills]
  multiplex: true
  # A script may wait for its turn before its own time begins.
  timeout_s: 90
  sandbox:
    host_ops: [items.put, items.delete, items.get, items.list, sandbox.run, tools.requirements, capconfig.get]
