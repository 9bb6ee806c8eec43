#!/usr/bin/env bash
# usage: record.sh COMMIT BINARY
# Has a release's binary write a little of everything, and keeps that as text in a folder named after the commit.
# ../releases.rs opens each such folder. Its keys and passwords are made here, and guard nothing else.
set -euo pipefail
out=$PWD/integration-tests/releases/$(git rev-parse --verify "$1^{commit}")
capmesh=$(realpath -e "$2") server=$PWD/integration-tests/fixtures/errand/server.py
[[ ! -e $out ]] || { echo "$out is there already, and what a release wrote does not change" >&2; exit 1; }

work=$(mktemp -d)
trap 'kill "${mesh:-}" 2>/dev/null && wait; rm -rf "$work"' EXIT
cd "$work"
unset "${!CAPMESH_@}"
export CAPMESH_STATE_DIR=$work/state

# Writes the manifest on stdin, and a server that performs the steps that its arguments list.
capability() { install -D -m 644 "$server" "$1/server.py" && cat >"$1/manifest.yaml"; }
# usage: steps TOOL STEPS FLAG...
steps() { "$capmesh" call "$1" "{\"steps\": [$2]}" --tenant acme "${@:3}"; }
# As `steps`, for a call that must succeed in each of them.
perform() { steps "$@" | jq -e 'all(.replies[]; .error? == null or type != "object")' >/dev/null; }
# Prints the id of a call that waits for approval.
ask() { { steps shop_spend "$1" --subject user:ann --json || (($? == 7)); } | jq -er .call_id; }
key() { "$capmesh" keys create --tenant acme "$@"; }
await() {
  for _ in {1..600}; do "$@" >/dev/null 2>&1 && return; sleep 0.2; done
  cat log >&2
  return 1
}
note() { echo "{\"op\": \"capstore.insert\", \"collection\": \"notes\", \"doc\": {\"text\": \"$1\"}}"; }

install -d -m 700 state
capability state/capabilities/shop <<'END'
id: shop
permissions: [data:write]
visitor_tools: [{name: run, permission: data:write}, {name: spend, approval: required}, look]
config: [{key: greeting, default: unset}, {key: token, type: secret}]
role_config: [{key: looks, type: int}]
code_config: [{key: notes, type: int}, {key: token, type: secret}]
quota: {config_key: notes, collection: notes, subject_field: by, tools: [spend]}
quotas: [{config_key: looks, per: call, tools: [look]}]
tables: [{name: items, columns: [{name: name, type: string}], unique: [name]}]
events: {publishes: [sold], subscribes: [{type: sold, tool: absent}]}
transport:
  kind: sandbox_stdio
  command: python3
  args: [/plugin/server.py]
  timeout_s: 100
  secrets: {AUTH: "{token}"}
  sandbox:
    state: true
    host_ops: [capstore.insert, capstore.query, capconfig.get, data.query, events.publish, owner.meta]
END
# A release that only warns of this slip publishes the capability.
capability state/capabilities/slip <<'END'
id: slip
acl: always
visitor_tools: [{name: spend, aproval: required}]
transport: {kind: sandbox_stdio, command: python3, args: [/plugin/server.py], timeout_s: 100}
END
capability own <<'END'
id: own
acl: always
transport:
  kind: sandbox_stdio
  command: python3
  args: [/plugin/server.py]
  timeout_s: 100
  sandbox: {state: true, isolation: subject}
END

"$capmesh" up --listen 127.0.0.1:0 --no-builtins --delivery-attempts 1 2>log &
mesh=$!
await "$capmesh" reload
"$capmesh" apply -f - <<'END'
tenant: acme
owner: {full_name: Ann Acme}
capabilities: {shop: {config: {greeting: hello, token: of-acme}}}
roles: {buyer: {capabilities: [shop], permissions: [data:write], config: {shop: {looks: 3}}}}
subjects:
  user:ann: {role: buyer, config: {shop: {notes: 3}}}
  user:bob: {role: buyer, deny: [shop_look], config: {shop: {token: of-bob}}}
connectors: {calendar: {kind: builtin}}
END
"$capmesh" apply -f - <<<'{tenant: closed, capabilities: {shop: {enabled: false}}}'
"$capmesh" install own --tenant acme
mkdir corpus
echo "Open on Mondays." >corpus/hours.md
"$capmesh" corpus import corpus --tenant acme

subject_key=$(key --subject user:ann) backend_key=$(key --backend) owner_key=$(key --owner) revoked=$(key --owner --json)
"$capmesh" keys revoke "$(jq -r .key.id <<<"$revoked")"
open() {
  grpcurl -plaintext -H "authorization: Bearer $backend_key" -d "$1" "$(<state/address)" \
    capmesh.registry.v1.SessionService/OpenSession | jq -er .sessionId
}
session=$(open '{"subject": "user:ann"}')
session_with_secret=$(open '{"subject": "user:cy", "roles": ["buyer"],
                             "secrets": [{"capability_id": "shop", "key": "token", "value": "of-cy"}]}')

perform shop_run '{"op": "data.query", "sql": "INSERT INTO items (name) VALUES ($1)", "params": ["anvil"]},
  {"write": ["/state/kept", "of the tenant", 1]}, {"op": "events.publish", "type": "sold", "payload": {"order": 17}}' \
  --subject user:ann
perform own_run '{"write": ["/state/kept", "of ann", 1]}' --subject user:ann
keyed_call=$(steps shop_run "$(note keyed)" --subject user:ann --idempotency-key order-17 --json | jq -er .call_id)
for _ in 1 2; do perform shop_look '' --subject user:ann; done
denied_call=$(ask "$(note denied)") pending_call=$(ask "$(note approved)")
CAPMESH_KEY=$owner_key "$capmesh" approvals deny "$denied_call" --note "Out of warranty."
is_dead() { "$capmesh" events deliveries --dead --json | jq -e '.deliveries | length == 1'; }
await is_dead
cursor=$("$capmesh" events list --json | jq -er .cursor)

mkdir kept
jq -n --arg recorded_at "$(date -u +%FT%TZ)" --arg admin_key "$(<state/admin.key)" \
  --arg encryption_key "$(<state/encryption.key)" --arg subject_key "$subject_key" --arg backend_key "$backend_key" \
  --arg owner_key "$owner_key" --arg revoked_key "$(jq -r .secret <<<"$revoked")" --arg session "$session" \
  --arg session_with_secret "$session_with_secret" --arg keyed_call "$keyed_call" --arg denied_call "$denied_call" \
  --arg pending_call "$pending_call" --arg cursor "$cursor" '$ARGS.named' >kept/facts.json
# An upgrade, unlike a restore, finds the capabilities' SQL roles there, with their passwords and grants.
{
  pg_dumpall -h "$work/state/postgres" -U capmesh --roles-only | grep -E '^(CREATE|ALTER) ROLE capmesh_'
  pg_dump -h "$work/state/postgres" -U capmesh --no-owner --no-unlogged-table-data postgres
} | grep -vE '^(--|\\(un)?restrict |SET transaction_timeout|$)' >kept/database.sql
# The test puts today's copy of the server beside the operator's manifest.
(cd state && find capabilities supervisor/state -type f ! -name server.py -exec cp --parents -t ../kept {} +)
chmod -R u=rwX,go=rX kept
cp -R kept "$out"
echo "Recorded in $out"
