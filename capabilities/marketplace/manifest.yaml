id: marketplace
title: Skill marketplace
version: "1"
shape: owner_only
owner_tools:
  - {name: marketplace.search, tool: marketplace_search}
  - {name: marketplace.install, tool: marketplace_install}
calls: [skills/skills_add]
config:
  - key: repositories
    label: Repositories of skills
    description: Each is an http or https git URL, or OWNER/NAME on GitHub. A branch, tag or commit may follow a `#`.
    type: string_list
    default: []
  - key: hosts
    label: Git hosts
    description: The only hosts that the marketplace may reach, such as git.example.com or git.example.com:8443.
    type: string_list
    default: [github.com, gitlab.com, codeberg.org, bitbucket.org]
transport:
  kind: sandbox_stdio
  command: /plugin/capmesh
  args: [builtin, marketplace]
  timeout_s: 120
  sandbox:
    # Only as room for a checkout, which may not fit in /tmp.
    state: true
    egress: ["{hosts}"]
    host_ops: [capconfig.get, capability.invoke, tools.requirements]
