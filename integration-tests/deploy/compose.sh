#!/usr/bin/env bash
# Brings deploy/compose.yaml up from nothing, uses it as docs/deployment.md says, and removes it.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../../deploy"
# Apart from a real stack's containers, volumes and settings.
export COMPOSE_PROJECT_NAME=capmesh-check COMPOSE_FILE=compose.yaml COMPOSE_DISABLE_ENV_FILE=1 COMPOSE_PROGRESS=quiet
work=$(mktemp -d)

finish() {
  local status=$?
  ((status == 0)) || { docker compose ps --all; docker compose logs --tail 20; }
  docker compose down --volumes --timeout 1
  rm -rf "$work"
  exit $status
}
trap finish EXIT

step() { printf '== %s (at %ss)\n' "$1" "$SECONDS"; }
has() { grep -qF -- "$1" <<<"$2" || { printf 'expected %s in:\n%s\n' "$1" "$2" >&2; return 1; }; }
cli() { docker compose run --rm -T cli "$@"; }
up() { docker compose up --wait --wait-timeout 300 "$@"; }
rpc() { grpcurl -plaintext -H "authorization: Bearer $key" -d "$2" 127.0.0.1:7400 "capmesh.registry.v1.SessionService/$1"; }
call() { rpc CallTool "$(jq -n --arg id "$session" --arg tool "$1" --arg json "$2" '{session_id: $id, tool: $tool, arguments_json: $json}')"; }
book() { call calendar_book '{"topic": "Hello", "duration_min": 30, "preferred_times": ["'"$1"'"]}' 2>&1 || true; }
note() { cli call note_add '{"text": "Buy milk"}' --tenant demo --subject code:spring 2>&1; }

step "the stack comes up"
up
has "a sandbox starts" "$(docker compose exec -T supervisor capmesh doctor)"
for container in $(docker compose ps --all --quiet); do
  has "privileged=false added=[]" "$(docker inspect -f 'privileged={{.HostConfig.Privileged}} added={{.HostConfig.CapAdd}}' "$container")"
done
[[ $(docker compose exec -T supervisor ls /run/keys) == CAPMESH_MESH_KEY ]]

step "grpcurl books a meeting"
cli apply -f - <<'END'
tenant: acme
connectors: {calendar: {kind: builtin}}
roles: {guest: {capabilities: [calendar.book]}}
subjects: {"code:spring": {role: guest, config: {calendar.book: {max_bookings: 2}}}}
END
key=$(cli keys create --tenant acme --subject code:spring)
session=$(rpc OpenSession '{"visitor": {"email": "visitor@example.com"}}' | jq -r .sessionId)
period=$(jq -n '{from_rfc3339: (now + 3 * 86400 | todate), until_rfc3339: (now + 14 * 86400 | todate), duration_min: 30, step_min: 120}')
mapfile -t slots < <(call calendar_list_slots "$period" | jq -r '.resultJson | fromjson | .structuredContent.slots[].start')
booked=$(book "${slots[0]}")
has OUTCOME_SUCCEEDED "$booked"
jq -c '.resultJson | fromjson | .structuredContent' <<<"$booked"

step "the example answers the command line and REST"
cli apply -f tenant.yaml
note
curl -sS --fail-with-body -w '\n' -H "authorization: Bearer $(cli keys create --tenant demo --subject code:spring)" \
  -d '{"text": "Call home"}' http://127.0.0.1:7401/api/plugins/notes.keep/capabilities/note_add

step "a folder of one's own is mounted"
cp -R ../integration-tests/fixtures/diary "$work/"
docker compose cp "$work/diary" registry:/etc/capmesh/capabilities/
has diary "$(cli reload)"

step "keys, sessions and bookings outlive the containers, and replicas join"
docker compose down
up --scale supervisor=2 --scale store=2 --scale quota=2 --scale config=2 --scale providers=2
has OUTCOME_CONFLICT "$(book "${slots[0]}")"
docker kill "$COMPOSE_PROJECT_NAME"-{supervisor,store,quota,config,providers}-1 >/dev/null
# Until the health checks notice, a request may go to a vanished address.
sleep 6
has OUTCOME_SUCCEEDED "$(book "${slots[1]}")"
has QUOTA_EXHAUSTED "$(book "${slots[2]}")"

step "a supervisor without the sandbox's options serves remote servers only"
mkdir "$work/far"
echo '{id: far, title: Far, acl: always, transport: {kind: http, url: "http://supervisor:8000/mcp"}}' >"$work/far/manifest.yaml"
echo 'services: {supervisor: {security_opt: !override [no-new-privileges]}}' >"$work/confined.yaml"
COMPOSE_FILE=compose.yaml:$work/confined.yaml up
docker compose exec -T --detach supervisor python3 -c "$(<../integration-tests/deploy/remote.py)"
docker compose cp "$work/far" registry:/etc/capmesh/capabilities/
cli reload >/dev/null || true
has pong "$(cli call far_ping --tenant demo)"
has "no sandbox can start here" "$(note)"

step "passed"
