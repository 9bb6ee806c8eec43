id: tenant-user
title: User directory
version: "1"
shape: both
acl: role_granted
raw_tool_names: true
permissions: [data:read, data:write]
visitor_tools:
  - {name: tenant-user.list, permission: data:read, rbac_permission: tenant-user:read}
  - {name: tenant-user.get, permission: data:read, rbac_permission: tenant-user:read}
  - {name: tenant-user.listRoles, permission: data:read, rbac_permission: tenant-user:read}
  - {name: tenant-user.directoryMode, permission: data:read, rbac_permission: tenant-user:read}
  - {name: tenant-user.create, permission: data:write, rbac_permission: tenant-user:create}
  - {name: tenant-user.deactivate, permission: data:write, rbac_permission: tenant-user:deactivate}
  - {name: tenant-user.reactivate, permission: data:write, rbac_permission: tenant-user:deactivate}
  - {name: tenant-user.assignRole, permission: data:write, rbac_permission: tenant-user:assign-role}
  - {name: tenant-user.unassignRole, permission: data:write, rbac_permission: tenant-user:assign-role}
  - {name: tenant-user.setSecurityRole, permission: data:write, rbac_permission: tenant-user:assign-role}
  - {name: tenant-user.delete, permission: data:write, rbac_permission: tenant-user:delete}
yields_names: true
owner_tools:
  - {name: tenant-user.list, shared: true}
  - {name: tenant-user.get, shared: true}
  - {name: tenant-user.listRoles, shared: true}
  - {name: tenant-user.directoryMode, shared: true}
  - {name: tenant-user.create, shared: true}
  - {name: tenant-user.deactivate, shared: true}
  - {name: tenant-user.reactivate, shared: true}
  - {name: tenant-user.assignRole, shared: true}
  - {name: tenant-user.unassignRole, shared: true}
  - {name: tenant-user.setSecurityRole, shared: true}
  - {name: tenant-user.delete, shared: true}
config:
  - key: roles
    label: Roles
    description: The names of the roles that users can be given.
    type: string_list
    default: []
  - key: external_directory
    label: External directory
    description: An identity provider holds the accounts, so each new user needs its id there.
    type: bool
    default: false
tables:
  - name: users
    columns:
      - {name: id, type: uuid, required: true, default: random}
      - {name: username, type: string, required: true}
      - {name: display_name, type: string}
      - {name: email, type: string}
      - {name: external_id, type: string}
      - {name: security_role, type: string, required: true, default: member}
      - {name: roles, type: string_list, required: true, default: []}
      - {name: active, type: bool, required: true, default: true}
      - {name: version, type: int, required: true, default: 1}
      - {name: created_at, type: timestamp, required: true, default: now}
      - {name: updated_at, type: timestamp, required: true, default: now}
    unique: [id, username, external_id]
    indexes: [security_role]
  # Changes that are made, but not yet audited and published.
  - name: outbox
    columns:
      - {name: id, type: uuid, required: true, default: random}
      - {name: event, type: string, required: true}
      - {name: payload, type: json, required: true}
      - {name: tried_at, type: timestamp, required: true, default: now}
    unique: [id]
    indexes: [tried_at]
directory:
  sql: SELECT username AS id, roles, active FROM users WHERE username = $1::text OR external_id = $2::text
hooks: {on_timer: drain_outbox}
events:
  publishes:
    - user.created
    - user.deactivated
    - user.reactivated
    - user.role_assigned
    - user.role_unassigned
    - user.security_role_set
    - user.deleted
transport:
  kind: sandbox_stdio
  command: /plugin/capmesh
  args: [builtin, tenant-user]
  multiplex: true
  sandbox:
    host_ops: [capconfig.get, data.query, audit.record, events.publish, directory.withdraw, timer.set]
