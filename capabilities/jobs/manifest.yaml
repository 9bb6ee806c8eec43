id: jobs
title: Job boards
version: "1"
shape: owner_only
enabled_by_default: false
owner_tools:
  - jobs.register_source
  - jobs.list_sources
  - jobs.unregister_source
  - jobs.fetch_new
  - jobs.list
  - jobs.show
  - jobs.discard
config:
  - key: hosts
    label: Further hosts
    description: Where sources may be, besides the APIs of Greenhouse, Lever and Ashby. Each feed's host must be here.
    type: string_list
    default: []
  - key: source_timeout_s
    label: Wait for a source
    description: Seconds until a source that has not sent all its postings counts as failed.
    type: int
    default: 30
    min: 1
    max: 30
tables:
  - name: sources
    columns:
      - {name: id, type: uuid, required: true, default: random}
      - {name: kind, type: string, required: true}
      - {name: label, type: string, required: true}
      - {name: url, type: string, required: true}
      - {name: created_at, type: timestamp, required: true, default: now}
      - {name: fetched_at, type: timestamp}
      - {name: failure, type: string}
    unique: [id, url]
  # A discarded job keeps its row, so that it is never new again.
  - name: jobs
    columns:
      - {name: id, type: uuid, required: true, default: random}
      - {name: source_id, type: uuid, required: true}
      - {name: external_id, type: string, required: true}
      - {name: title, type: string, required: true}
      - {name: url, type: string}
      - {name: location, type: string}
      - {name: department, type: string}
      - {name: posted_at, type: timestamp}
      - {name: html, type: string, required: true}
      - {name: discarded, type: bool, required: true, default: false}
      - {name: found_at, type: timestamp, required: true, default: now}
      - {name: seen_at, type: timestamp, required: true, default: now}
    unique: [id, [source_id, external_id]]
    indexes: [url]
transport:
  kind: sandbox_stdio
  command: /plugin/capmesh
  args: [builtin, jobs]
  multiplex: true
  # 50 sources, 6 at a time, for 30 seconds each, and the time to store what they sent.
  timeout_s: 360
  sandbox:
    host_ops: [capconfig.get, data.query]
    egress: [boards-api.greenhouse.io, api.lever.co, api.eu.lever.co, api.ashbyhq.com, "{hosts}"]
    limits: {memory_mb: 1024}
