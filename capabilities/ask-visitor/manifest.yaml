id: ask_visitor
title: Ask the visitor
version: "1"
shape: visitor_only
acl: always
raw_tool_names: true
visitor_tools: [ask_visitor]
transport:
  kind: sandbox_stdio
  command: /plugin/capmesh
  args: [builtin, ask_visitor]
