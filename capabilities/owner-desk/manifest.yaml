id: owner.desk
title: The owner's profile, persona and codes
version: "1"
shape: both
acl: role_granted
raw_tool_names: true
visitor_tools: [owner.read_persona]
yields_names: true
owner_tools:
  - owner.get_profile
  - owner.set_profile
  - owner.get_persona
  - owner.set_persona
  - owner.issue_code
  - owner.list_codes
  - owner.revoke_code
transport:
  kind: sandbox_stdio
  command: /plugin/capmesh
  args: [builtin, owner.desk]
  multiplex: true
  sandbox:
    host_ops:
      - owner.meta
      - owner.update
      - capstore.insert
      - capstore.query_records
      - capstore.delete_by_id
      - subject.issue
      - subject.list
      - subject.revoke
