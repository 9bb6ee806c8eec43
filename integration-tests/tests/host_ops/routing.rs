//! hostdesk's routing to outside providers.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use capmesh_platform::tenant_data::Chunks;
use capmesh_proto::{
    hostdesk::v1::{
        provider_service_server::{ProviderService, ProviderServiceServer},
        *,
    },
    providers::{
        v1 as kept,
        v1::upkeep_service_server::{UpkeepService, UpkeepServiceServer},
    },
};
use tonic::{
    Request, Response, Status,
    transport::{Server, server::TcpIncoming},
};

use crate::{errand::*, harness::*};

in_both_shapes!(
    a_provider_gets_the_hosts_word_and_fails_only_its_own_ops,
    connectors_are_reached_only_as_the_manifest_allows,
);

/// Answers with what it was asked. Only the tenant `acme` has its connector. It hangs for the tenant `stuck`, and is slow
/// for `slow`.
struct Mirror;

#[tonic::async_trait]
impl ProviderService for Mirror {
    async fn describe(&self, _: Request<DescribeRequest>) -> Result<Response<DescribeResponse>, Status> {
        let pager =
            Connector { name: "pager".into(), aliases: vec!["beeper".into()], restricted_verbs: vec!["ping".into()] };
        Ok(Response::new(DescribeResponse { ops: Vec::new(), connectors: vec![pager] }))
    }

    async fn invoke(&self, request: Request<InvokeRequest>) -> Result<Response<InvokeResponse>, Status> {
        let key = request.metadata().get("authorization").unwrap().to_str().unwrap().to_owned();
        let InvokeRequest { op, request_json, capability_id, context, restricted, .. } = request.into_inner();
        let (context, request) = (context.unwrap(), serde_json::from_str::<Value>(&request_json).unwrap());
        let reply = match op.as_str() {
            "mirror.hang" => std::future::pending().await,
            "mirror.break" => return Err(Status::internal("the disk is on fire")),
            "mirror.refuse" => invoke_response::Reply::Error(OpError { code: "conflict".into(), message: "no".into() }),
            _ => {
                let who = [key, capability_id, context.tenant, context.subject];
                let seen = json!({"op": op, "request": request, "restricted": restricted, "who": who});
                invoke_response::Reply::ResultJson(format!("{seen:#}"))
            }
        };
        Ok(Response::new(InvokeResponse { reply: Some(reply) }))
    }

    async fn check_connector(
        &self,
        request: Request<CheckConnectorRequest>,
    ) -> Result<Response<CheckConnectorResponse>, Status> {
        match request.get_ref().tenant.as_str() {
            "stuck" => std::future::pending().await,
            "slow" => tokio::time::sleep(std::time::Duration::from_millis(400)).await,
            _ => {}
        }
        let connected = request.get_ref().tenant == "acme" && request.get_ref().connector == "pager";
        Ok(Response::new(CheckConnectorResponse { connected, operations: vec!["ring".into()] }))
    }
}

/// A mesh with the provider `mirror`, and the provider `gone`, on whose port nothing listens.
async fn start(builder: Builder) -> (Mesh, Session, [Port; 2]) {
    let ports = [Port::reserve(), Port::reserve()];
    let [mirror, gone] = ports.each_ref().map(Port::address);
    let incoming = TcpIncoming::from(tokio::net::TcpListener::bind(mirror).await.unwrap());
    tokio::spawn(Server::builder().serve_with_incoming(ProviderServiceServer::new(Mirror), incoming));
    let providers = format!(
        "name=mirror address={mirror} key=for-mirror timeout_s=5 connectors=pager \
         ops=mirror.show,mirror.hang,mirror.break,mirror.refuse; name=gone address={gone} key=k ops=gone.op connectors=fax"
    );
    let mesh = builder.env("CAPMESH_PROVIDER", providers).start().await;
    mesh.apply("tenant: acme").await;
    let session = mesh.session("acme", "user:ann").await;
    (mesh, session, ports)
}

async fn a_provider_gets_the_hosts_word_and_fails_only_its_own_ops(shape: Shape) {
    let ops = ["mirror.show", "mirror.hang", "mirror.break", "mirror.refuse", "gone.op", "capstore.query"];
    let unoffered = Errand::new("unoffered").host_ops(&["made.up"]);
    let (mesh, session, _ports) =
        start(Mesh::builder(shape).errand(&Errand::new("e").host_ops(&ops)).errand(&unoffered)).await;
    assert!(mesh.cli(&["capabilities"]).await.success().contains("nobody offers the host op `made.up`"));

    let show =
        json!({"op": "mirror.show", "mode": "fast", "owner_id": "other", "corpus_scope": {}, "subject_id": "bob"});
    let [hung, broken, refused, gone] =
        ["mirror.hang", "mirror.break", "mirror.refuse", "gone.op"].map(|op| json!({"op": op}));
    let [hung, broken, refused, gone, shown, stored] =
        session.steps("e_run", [hung, broken, refused, gone, show, query("c")]).await;
    let unavailable =
        |name: &str| json!({"error": format!("the provider `{name}` is unavailable"), "code": "unavailable"});
    assert_eq!([hung, broken, gone], ["mirror", "mirror", "gone"].map(unavailable));
    assert!(mesh.logs().contains("the disk is on fire") && mesh.logs().contains("cannot reach"));
    assert_eq!(refused, json!({"error": "no", "code": "conflict"}));
    assert_eq!(shown["request"], json!({"mode": "fast"}));
    assert_eq!(shown["who"], json!(["Bearer for-mirror", "e", "acme", "user:ann"]));
    assert_eq!(stored, json!({"records": []}));
}

async fn connectors_are_reached_only_as_the_manifest_allows(shape: Shape) {
    let mut builder = Mesh::builder(shape);
    for (id, key, value) in [
        ("requiring", "requires", json!(["beeper:ring"])),
        ("listing", "connectors", json!(["pager:ring", "telex:send", "fax:send"])),
        ("silent", "requires", json!([])),
        ("demanding", "requires", json!(["pager:shout"])),
        ("unserved", "requires", json!(["telex"])),
        ("down", "requires", json!(["fax"])),
    ] {
        builder = builder.errand(&Errand::new(id).host_ops(&["connector.invoke"]).with(key, value));
    }
    let (mesh, session, _ports) = start(builder).await;
    let invoke = |name: &str, verb: &str| json!({"op": "supplier.invoke", "seam": name, "verb": verb, "args": {"operation": "ring"}});

    let [wiped, can] = session.steps("requiring_run", [invoke("beeper", "wipe"), invoke("pager", "can_perform")]).await;
    let request = json!({"category": "pager", "verb": "wipe", "args": {"operation": "ring"}, "background": false});
    assert_eq!(
        (&wiped["op"], &wiped["request"], &wiped["restricted"]),
        (&json!("connector.invoke"), &request, &json!(false))
    );
    assert_eq!(can, json!({"can": true}));

    let [pinged, rung] = session.steps("silent_run", [invoke("pager", "ping"), invoke("pager", "ring")]).await;
    assert_eq!(pinged["restricted"], true);
    assert_op_error(&rung, "not_declared", "pager:ring");

    let steps = [("beeper", "ring"), ("pager", "ping"), ("telex", "send"), ("telex", "connected"), ("fax", "send")];
    let [rung, pinged, telex, connected, fax] =
        session.steps("listing_run", steps.map(|(name, verb)| invoke(name, verb))).await;
    assert_eq!((&rung["restricted"], connected), (&json!(false), json!({"connected": false})));
    assert_op_error(&pinged, "not_declared", "pager:ping");
    assert_op_error(&telex, "not_configured", "no provider serves");
    assert_op_error(&fax, "unavailable", "`gone`");

    assert_eq!(session.refused("demanding_run", json!({})).await, Reason::DependencyUnmet);
    assert_eq!(session.refused("unserved_run", json!({})).await, Reason::DependencyUnmet);
    assert_eq!(session.refused("down_run", json!({})).await, Reason::CheckFailed);
    mesh.apply("tenant: other").await;
    let other = mesh.session("other", "user:ann").await;
    assert_eq!(other.refused("requiring_run", json!({})).await, Reason::DependencyUnmet);
    assert_eq!(other.step("listing_run", invoke("pager", "can_perform")).await, json!({"can": false}));
}

#[tokio::test]
async fn a_provider_that_has_hung_is_not_waited_for_until_it_answers_again() {
    let paging = Errand::new("paging").host_ops(&["connector.invoke"]).with("requires", json!(["pager"]));
    let (mesh, _, _ports) = start(Mesh::builder(Shape::Up).errand(&paging)).await;
    mesh.apply("tenant: stuck").await;
    mesh.apply("tenant: slow").await;
    mesh.session("stuck", "user:ann").await;
    assert!(!mesh.logs().contains("it has hung before"));
    assert!(mesh.session("stuck", "user:ann").await.opened.tools.is_empty());
    assert!(mesh.logs().contains("it has hung before, and gave no answer within 200ms"));

    let slow = mesh.session("slow", "user:ann").await;
    eventually("a slow answer counts", async || slow.refused("paging_run", json!({})).await == Reason::DependencyUnmet)
        .await;
}

/// A provider that keeps one row of each tenant, until a purge.
#[derive(Default)]
struct Keeper(AtomicBool);

#[tonic::async_trait]
impl UpkeepService for Keeper {
    type ExportTenantStream = Chunks<kept::ExportTenantResponse>;

    async fn export_tenant(
        &self,
        request: Request<kept::ExportTenantRequest>,
    ) -> Result<Response<Self::ExportTenantStream>, Status> {
        let row =
            json!({"service": "keeper", "capability": "", "table": "orders", "row": {"of": request.get_ref().tenant}});
        Ok(Response::new(Box::pin(futures::stream::iter([Ok(kept::ExportTenantResponse {
            chunk: row.to_string().into(),
        })]))))
    }

    async fn purge_tenant(
        &self,
        _: Request<kept::PurgeTenantRequest>,
    ) -> Result<Response<kept::PurgeTenantResponse>, Status> {
        Ok(Response::new(kept::PurgeTenantResponse { removed: (!self.0.swap(true, SeqCst)).into() }))
    }

    async fn reseal(&self, _: Request<kept::ResealRequest>) -> Result<Response<kept::ResealResponse>, Status> {
        Err(Status::internal("only the shipped providers are asked"))
    }
}

#[tokio::test]
async fn an_export_and_a_purge_reach_the_outside_providers_that_keep_data() {
    let ports = [Port::reserve(), Port::reserve()];
    let [keeps, plain] = ports.each_ref().map(Port::address);
    let listen = async |address| TcpIncoming::from(tokio::net::TcpListener::bind(address).await.unwrap());
    tokio::spawn(
        Server::builder().add_service(ProviderServiceServer::new(Mirror)).serve_with_incoming(listen(plain).await),
    );
    let providers = format!("name=keeper address={keeps} key=k ops=a.b; name=plain address={plain} key=k ops=c.d");
    let mesh = Mesh::builder(Shape::Split).env("CAPMESH_PROVIDER", providers).start().await;
    mesh.apply("tenant: acme").await;
    assert!(mesh.cli(&["tenants", "export", "acme"]).await.failure().contains("the provider `keeper` failed"));

    let keeper = Arc::new(Keeper::default());
    tokio::spawn(
        Server::builder().serve_with_incoming(UpkeepServiceServer::from_arc(keeper.clone()), listen(keeps).await),
    );
    let exported =
        async || Some(mesh.cli(&["tenants", "export", "acme"]).await).filter(|output| output.code == Some(0));
    let export = wait_for("the provider is reached", exported).await.stdout;
    assert!(export.contains("\"orders\",\"row\":{\"of\":\"acme\"}}\n"), "{export}");
    mesh.cli(&["tenants", "purge", "acme", "--yes"]).await.success();
    assert!(keeper.0.load(SeqCst));
}
