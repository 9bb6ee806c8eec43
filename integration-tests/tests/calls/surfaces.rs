//! Each refusal and outcome, through gRPC, REST, MCP and `capability.invoke`.

use capmesh_platform::error::{reason_name, reason_of};
use capmesh_proto::registry::v1::CallToolRequest;
use tonic::Code::{self, *};

use crate::{errand::Errand, harness::*};

const SECRET_WORDS: &str = "the tool's own words";

#[derive(Clone, Copy, Debug)]
enum Surface {
    Grpc,
    Rest,
    Mcp,
    Invoke,
}

/// A call as `capability/tool`, its arguments and its idempotency key; then its reason or outcome, its gRPC code, and
/// its REST status and `error`.
struct Case(&'static str, Value, &'static str, &'static str, Code, u16, &'static str);

/// In order: some rows use up a key or a quota for the next.
#[rustfmt::skip]
fn cases() -> Vec<Case> {
    let (none, unfit) = (|| json!({}), || json!({"steps": "one"}));
    let gives = |result: Value| json!({"result": result});
    let step = |step: Value| json!({"steps": [step]});
    vec![
        Case("plain/run",   none(),  "",  "SUCCEEDED",              Ok,                 200, ""),
        Case("absent/run",  none(),  "",  "UNKNOWN_TOOL",           NotFound,           404, "unknown capability"),
        Case("off/run",     none(),  "",  "CAPABILITY_DISABLED",    NotFound,           404, "plugin not enabled"),
        Case("plain/nope",  none(),  "",  "UNKNOWN_TOOL",           NotFound,           404, "unknown capability"),
        Case("closed/run",  none(),  "",  "PERMISSION_DENIED",      PermissionDenied,   403, "permission denied"),
        Case("ruled/run",   none(),  "",  "PERMISSION_DENIED",      PermissionDenied,   403, "permission denied"),
        Case("ruled/look",  none(),  "",  "PERMISSION_DENIED",      PermissionDenied,   403, "permission denied"),
        Case("needy/run",   none(),  "",  "DEPENDENCY_UNMET",       FailedPrecondition, 424, "dependency unmet"),
        Case("plain/run",   unfit(), "",  "INVALID_INPUT",          InvalidArgument,    400, "invalid input"),
        Case("broken/run",  none(),  "",  "CAPABILITY_UNAVAILABLE", Unavailable,        503, "unavailable"),
        Case("once/run",    none(),  "a", "SUCCEEDED",              Ok,                 200, ""),
        Case("once/run",    none(),  "",  "QUOTA_EXHAUSTED",        ResourceExhausted,  429, "quota_exhausted"),
        Case("ruled/spend", none(),  "",  "PENDING",                Ok,                 202, ""),

        // Two checks fail, and the earlier one wins.
        Case("off/nope",    none(),  "",  "CAPABILITY_DISABLED",    NotFound,           404, "plugin not enabled"),
        Case("closed/nope", none(),  "",  "UNKNOWN_TOOL",           NotFound,           404, "unknown capability"),
        Case("closed/run",  unfit(), "",  "PERMISSION_DENIED",      PermissionDenied,   403, "permission denied"),
        Case("once/run",    unfit(), "a", "IDEMPOTENCY_MISMATCH",   AlreadyExists,      422, "idempotency mismatch"),
        Case("once/run",    none(),  "a", "SUCCEEDED",              Ok,                 200, ""),
        Case("needy/run",   unfit(), "",  "DEPENDENCY_UNMET",       FailedPrecondition, 424, "dependency unmet"),
        Case("once/run",    unfit(), "",  "INVALID_INPUT",          InvalidArgument,    400, "invalid input"),

        Case("plain/run", gives(json!({"conflict": "taken", "detail": "It is taken."})), "", "CONFLICT", Ok, 409, "It is taken."),
        Case("plain/run", gives(json!({"error": "not_found"})),    "",  "FAILED",  Ok,               404, "not found"),
        Case("plain/run", gives(json!({"error": "invalid_args"})), "",  "FAILED",  Ok,               400, "invalid input"),
        Case("plain/run", gives(json!({"error": "booking_not_found"})), "", "FAILED", Ok,            404, "not found"),
        Case("plain/run", gives(json!({"error": "S3-KEY_NOT_FOUND"})), "", "FAILED", Ok,             404, "not found"),
        Case("plain/run", gives(json!({"error": "invalid_time"})), "",  "FAILED",  Ok,               400, "invalid input"),
        Case("plain/run", gives(json!({"error": "/etc/key: file_not_found"})), "", "FAILED", Ok,     500, "internal error"),
        Case("plain/run", gives(json!({"error": SECRET_WORDS})),   "",  "FAILED",  Ok,               500, "internal error"),
        Case("slow/run",  step(json!({"sleep": 1.5})),             "b", "TIMEOUT", DeadlineExceeded, 504, "timeout"),
        Case("slow/run",  step(json!({"sleep": 1.5})),             "b", "UNKNOWN", Ok,               502, "outcome unknown"),
        Case("plain/run", step(json!({"exit": 1})),    "", "CAPABILITY_CRASHED",   Unknown,          502, "capability crashed"),
    ]
}

/// A tenant for each surface, so that each has its own quota, keys and children.
struct Caller {
    surface: Surface,
    session: Session,
    http: Http,
}

impl Caller {
    async fn new(mesh: &Mesh, surface: Surface) -> Self {
        let tenant = format!("{surface:?}").to_lowercase();
        mesh.apply(&format!("{{tenant: {tenant}, capabilities: {{'off': {{enabled: false}}}}}}")).await;
        let http = mesh.http(&mesh.key(KeyKind::Subject, &tenant, "code:a").await);
        Self { surface, session: mesh.session(&tenant, "code:a").await, http }
    }

    async fn check(&self, Case(target, arguments, key, verdict, code, status, error): &Case) {
        let (capability, tool) = target.split_once('/').unwrap();
        let about = format!("{:?} {target} {arguments}", self.surface);
        let http = if key.is_empty() { self.http.clone() } else { self.http.with("idempotency-key", key) };
        match self.surface {
            Surface::Grpc => {
                let request = self.session.request(tool, arguments.clone());
                let request =
                    CallToolRequest { capability_id: capability.into(), idempotency_key: key.to_string(), ..request };
                let got = self.session.send(request).await.map_or_else(
                    |refusal| (reason_name(reason_of(&refusal).unwrap()), refusal.code()),
                    |response| (response.outcome().as_str_name().trim_start_matches("OUTCOME_"), Ok),
                );
                assert_eq!(got, (*verdict, *code), "{about}");
            }
            Surface::Rest => {
                let answer = http.rest(capability, tool, arguments).await;
                let body = answer.json();
                assert_eq!((answer.status, body["error"].as_str().unwrap_or("")), (*status, *error), "{about}");
                assert_eq!(body["reason"].as_str(), (*code != Ok).then_some(*verdict), "{about}");
                assert_eq!(answer.header("capmesh-call-id").is_empty(), *code != Ok, "{about}");
                assert!(!answer.text.contains(SECRET_WORDS), "{about}");
            }
            Surface::Mcp => {
                let params = json!({"name": tool, "arguments": arguments});
                let reply = http.mcp(&format!("/mcp/{capability}"), "tools/call", params).await.json();
                let place = match *verdict {
                    _ if *code == Ok => "/result/_meta/capmesh~1call/outcome",
                    "INVALID_INPUT" | "TIMEOUT" | "CAPABILITY_CRASHED" => "/result/_meta/capmesh~1call/reason",
                    _ => "/error/data/reason",
                };
                assert_eq!(reply.pointer(place), Some(&json!(verdict)), "{about}: {reply}");
            }
            Surface::Invoke => {
                let op = json!({"op": "capability.invoke", "tool": target, "arguments": arguments, "key": key});
                let reply = self.session.step("front_run", op).await;
                let field = if *code == Ok { "outcome" } else { "code" };
                assert_eq!(reply[field], verdict.to_lowercase(), "{about}: {reply}");
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_surface_gives_the_same_verdict() {
    let rules = json!([
        {"name": "run", "rbac_permission": "ruled:run"},
        {"name": "look", "permission": "data:read"},
        {"name": "spend", "approval": "required"},
    ]);
    let reachable = ["plain", "absent", "off", "closed", "ruled", "needy", "broken", "once", "slow"];
    let errands = [
        Errand::new("front").host_ops(&["capability.invoke"]).with("calls", json!(reachable)),
        Errand::new("plain"),
        Errand::new("off"),
        Errand::new("closed").with("acl", json!("role_granted")),
        Errand::new("ruled").with("permissions", json!(["data:read"])).with("visitor_tools", rules),
        Errand::new("needy").with("requires", json!(["calendar"])),
        Errand::new("broken").with("transport.args", json!(["-c", "exit(1)"])).with("visitor_tools", json!(["run"])),
        Errand::new("once")
            .with("code_config", json!([{"key": "most", "type": "int", "default": 1}]))
            .with("quotas", json!([{"config_key": "most", "per": "call"}])),
        Errand::new("slow").with("transport.timeout_s", json!(1)),
    ];
    let mut mesh = errands.iter().fold(Mesh::builder(Shape::Split).gateway(), Builder::errand).start().await;
    let mut callers = Vec::new();
    for surface in [Surface::Grpc, Surface::Rest, Surface::Mcp, Surface::Invoke] {
        callers.push(Caller::new(&mesh, surface).await);
    }
    let each = async |cases: &[Case]| {
        for case in cases {
            futures::future::join_all(callers.iter().map(|caller| caller.check(case))).await;
        }
    };
    each(&cases()).await;
    mesh.kill(Service::Quota).await;
    each(&[Case("once/run", json!({}), "", "CHECK_FAILED", Unavailable, 503, "unavailable")]).await;

    let unfit = json!({"result": {"error": "invalid_args", "detail": "Too long."}});
    assert_eq!(callers[0].http.rest("plain", "run", unfit).await.json()["detail"], "Too long.");

    // A child has no credential of its own to get wrong. Signing in comes before every other check.
    let stranger = mesh.http("unknown");
    let request = callers[0].session.request("absent_run", json!({}));
    assert_eq!(reason(mesh.sessions("unknown").call_tool(request).await), Reason::Unauthenticated);
    assert_eq!(stranger.rest("absent", "run", "{").await.status, 401);
    assert_eq!(stranger.mcp("/mcp/absent", "tools/call", json!({"name": "run"})).await.status, 401);
}
