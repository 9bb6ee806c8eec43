id: papers
transport:
  kind: sandbox_stdio
  command: node
  args: [/plugin/server.mjs, papers]
  sandbox: {plugin_dir: ../shop, files: true}
