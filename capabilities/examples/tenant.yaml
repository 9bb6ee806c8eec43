# A tenant for trying the notes example: capmesh apply -f capabilities/examples/tenant.yaml
tenant: demo
owner: {full_name: Demo, email: demo@example.com, timezone: UTC}
roles:
  guest:
    capabilities: [notes.keep]
subjects:
  "code:spring":
    role: guest
    config:
      notes.keep: {max_notes: 3}
