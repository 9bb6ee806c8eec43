id: applications
title: Job applications
version: "1"
shape: both
acl: role_granted
enabled_by_default: false
raw_tool_names: true
visitor_tools: [resume_read]
owner_tools: [applications.commit, applications.list]
calls: [resume/resume.show_draft, resume/resume.discard_draft]
config:
  - key: invitation_role
    label: Role of a code
    description: Needed only if several roles name applications in `issued_by`.
    type: string
  - key: invitation_url
    label: Invitation link
    description: Printed on the résumé in place of the bare code, such as https://example.com/?code={code}.
    type: string
tables:
  - name: applications
    columns:
      - {name: id, type: uuid, required: true, default: random}
      - {name: draft_id, type: uuid, required: true}
      - {name: revision, type: int, required: true}
      - {name: subject, type: string, required: true}
      - {name: job, type: json, required: true}
      - {name: resume_content, type: json, required: true}
      - {name: invitation_url, type: string}
      - {name: created_at, type: timestamp, required: true, default: now}
    unique: [id, draft_id, subject]
transport:
  kind: sandbox_stdio
  command: /plugin/capmesh
  args: [builtin, applications]
  multiplex: true
  timeout_s: 60
  sandbox:
    host_ops: [capconfig.get, data.query, capability.invoke, subject.issue]
