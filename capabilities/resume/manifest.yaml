id: resume
title: Résumé drafts
version: "1"
shape: owner_only
enabled_by_default: false
owner_tools: [resume.draft, resume.update_draft, resume.show_draft, resume.list_drafts, resume.discard_draft]
calls: [jobs/jobs.show]
tables:
  - name: drafts
    columns:
      - {name: id, type: uuid, required: true, default: random}
      # A copy, so that a draft outlives its job.
      - {name: job, type: json, required: true}
      - {name: resume_content, type: json, required: true}
      - {name: revision, type: int, required: true, default: 1}
      - {name: updated_at, type: timestamp, required: true, default: now}
    unique: [id]
transport:
  kind: sandbox_stdio
  command: /plugin/capmesh
  args: [builtin, resume]
  multiplex: true
  timeout_s: 45
  sandbox:
    host_ops: [data.query, capability.invoke]
