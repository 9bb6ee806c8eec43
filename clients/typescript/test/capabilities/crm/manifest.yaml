id: crm
transport:
  kind: sandbox_stdio
  command: node
  args: [/plugin/server.mjs, crm]
  env: {TOKEN: "{access_token}"}
  sandbox: {plugin_dir: ../shop}
  auth: {kind: oauth, authorization_url: "@ISSUER@/authorize", token_url: "@ISSUER@/token"}
