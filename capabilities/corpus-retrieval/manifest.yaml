id: corpus.retrieval
title: Search the notes
version: "1"
shape: both
acl: always
raw_tool_names: true
visitor_tools:
  - corpus_search
  - corpus_read
  - corpus_list
  - corpus_resolve
  - corpus_links
  - corpus_map
  - corpus_peek
  - corpus_grep
yields_names: true
owner_tools:
  - {name: corpus_search, shared: true}
  - {name: corpus_read, shared: true}
  - {name: corpus_list, shared: true}
  - {name: corpus_resolve, shared: true}
  - {name: corpus_links, shared: true}
  - {name: corpus_map, shared: true}
  - {name: corpus_peek, shared: true}
  - {name: corpus_grep, shared: true}
  - corpus_put
  - corpus_delete
transport:
  kind: sandbox_stdio
  command: /plugin/capmesh
  args: [builtin, corpus.retrieval]
  multiplex: true
  sandbox:
    host_ops:
      - corpus_search
      - corpus_read
      - corpus_list
      - corpus_resolve
      - corpus_links
      - corpus_map
      - corpus_peek
      - corpus_grep
      - corpus_put
      - corpus_delete
