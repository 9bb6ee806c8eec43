id: summarize_conversation
title: Summarize the conversation
version: "1"
shape: visitor_only
acl: always
raw_tool_names: true
requires: [inference]
visitor_tools: [summarize_conversation]
transport:
  kind: sandbox_stdio
  command: /plugin/capmesh
  args: [builtin, summarize_conversation]
  multiplex: true
  sandbox:
    host_ops: [conversation.read, inference.generate, report.store]
