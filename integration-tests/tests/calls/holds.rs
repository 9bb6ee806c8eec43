//! Holds as the other services use them, in orders that a caller cannot arrange. The mesh's key needs the split shape.

use std::time::Duration;

use capmesh_platform::{Link, client, time::wire_duration};
use capmesh_proto::{
    common::v1::{CallContext, Capability},
    quota::v1::{ReserveRequest, SettleRequest, hold_service_client::HoldServiceClient},
    registry::v1::{ResolveCapabilityRequest, mesh_service_client::MeshServiceClient},
    store::v1::{
        Demand, EnsureSchemaRequest, Meter, TakeUnitsRequest, meter::Counts, meter_service_client::MeterServiceClient,
        schema_service_client::SchemaServiceClient,
    },
};
use futures::future::join_all;
use sqlx::AssertSqlSafe;
use tonic::Status;

use crate::{calls::quota::counting_rows, harness::*};

const LONG: Duration = Duration::from_secs(100);

/// A limit of one row for `code:a`.
struct Holds {
    mesh: Mesh,
    capability: Option<Capability>,
}

impl Holds {
    async fn start() -> Self {
        let builder = Mesh::builder(Shape::Split).env("CAPMESH_STORE_SWEEP_SECONDS", 1);
        let mut holds = Self { mesh: builder.errand(&counting_rows(json!(1))).start().await, capability: None };
        holds.mesh.apply("tenant: acme").await;
        let request = ResolveCapabilityRequest { tenant: "acme".into(), capability_id: "e".into() };
        let resolved = client!(MeshServiceClient, holds.link(Service::Registry)).resolve_capability(request).await;
        holds.capability = resolved.unwrap().into_inner().capability;
        holds
    }

    fn link(&self, service: Service) -> Link {
        self.mesh.link(service, self.mesh.var("CAPMESH_MESH_KEY").unwrap())
    }

    async fn reserve(&self, call_id: &str, ttl: Duration, wait: Duration) -> Result<(), Status> {
        let manifest: Value = serde_json::from_str(&self.capability.as_ref().unwrap().manifest_json).unwrap();
        let request = ReserveRequest {
            capability: self.capability.clone(),
            context: context(call_id),
            consume: vec![manifest["quotas"][0]["name"].as_str().unwrap().into()],
            require: Vec::new(),
            ttl: wire_duration(ttl),
            wait: wire_duration(wait),
        };
        client!(HoldServiceClient, self.link(Service::Quota)).reserve(request).await.map(drop)
    }

    async fn settle(&self, call_id: &str) {
        let request = SettleRequest { capability: self.capability.clone(), context: context(call_id), refund: true };
        client!(HoldServiceClient, self.link(Service::Quota)).settle(request).await.unwrap();
    }
}

fn context(call_id: &str) -> Option<CallContext> {
    Some(CallContext { tenant: "acme".into(), subject: "code:a".into(), call_id: call_id.into(), ..Default::default() })
}

#[tokio::test]
async fn a_call_reserves_once_and_never_after_it_is_settled() {
    let holds = Holds::start().await;
    holds.settle("cut-off").await;
    assert_eq!(reason(holds.reserve("cut-off", LONG, Duration::ZERO).await), Reason::Cancelled);

    holds.reserve("first", LONG, Duration::ZERO).await.unwrap();
    holds.reserve("first", LONG, Duration::ZERO).await.unwrap();
    assert_eq!(reason(holds.reserve("second", LONG, Duration::from_millis(300)).await), Reason::Overloaded);
    holds.settle("first").await;
    holds.settle("first").await;
    holds.reserve("second", LONG, Duration::ZERO).await.unwrap();
}

#[tokio::test]
async fn a_hold_that_nobody_settles_expires_and_is_swept() {
    let holds = Holds::start().await;
    holds.reserve("lost", Duration::from_secs(1), Duration::ZERO).await.unwrap();
    holds.reserve("next", LONG, LONG).await.unwrap();

    let database = holds.mesh.database().await;
    let schema = holds.mesh.schema_of("e").await;
    let tallies = format!(
        "INSERT INTO {schema}.tallies VALUES ('acme', 'q', '', 'old', 1, now() - interval '1 day'),
             ('acme', 'q', '', 'current', 1, now() + interval '1 day'), ('acme', 'q', '', 'endless', 1, NULL);
         INSERT INTO {schema}.claims VALUES ('acme', 'c', 'lapsed', 'x', now()), ('acme', 'c', 'live', 'x', 'infinity')"
    );
    sqlx::raw_sql(AssertSqlSafe(tallies)).execute(&database).await.unwrap();
    let left = format!(
        "SELECT call_id FROM {schema}.holds UNION SELECT period FROM {schema}.tallies
         UNION SELECT key FROM {schema}.claims ORDER BY 1"
    );
    eventually("only what is live is left", async || {
        let left: Vec<String> = sqlx::query_scalar(AssertSqlSafe(left.clone())).fetch_all(&database).await.unwrap();
        left == ["current", "endless", "live", "next"]
    })
    .await;
}

#[tokio::test]
async fn two_store_replicas_make_one_schema_and_keep_one_limit() {
    let holds = Holds::start().await;
    let (port, key) = (Port::reserve(), holds.mesh.var("CAPMESH_MESH_KEY").unwrap());
    let mut command = holds.mesh.command();
    command.args(["serve", "store"]).env("CAPMESH_LISTEN", port.address().to_string());
    for name in ["CAPMESH_MESH_KEY", "CAPMESH_DATABASE_URL", "CAPMESH_REGISTRY_ADDRESS"] {
        command.env(name, holds.mesh.var(name).unwrap());
    }
    command.stderr(std::process::Stdio::null());
    let _replica = tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();
    let links = [holds.link(Service::Store), Link::remote(&port.address().to_string(), key).unwrap()];
    let ensure = async |index: usize, capability| {
        client!(SchemaServiceClient, links[index % 2]).ensure_schema(EnsureSchemaRequest { capability }).await
    };
    eventually("the replica answers", async || ensure(1, holds.capability.clone()).await.is_ok()).await;

    let fresh = holds.capability.clone().map(|capability| Capability { id: "fresh".into(), ..capability });
    for ensured in join_all((0..16).map(|index| ensure(index, fresh.clone()))).await {
        ensured.unwrap();
    }
    let take = async |index: usize, round: usize| {
        let counts = Some(Counts::Collection("rows".into()));
        let meter = Some(Meter { quota: "q".into(), subject: String::new(), counts });
        let request = TakeUnitsRequest {
            capability: fresh.clone(),
            tenant: format!("tenant-{round}"),
            call_id: index.to_string(),
            demands: vec![Demand { meter, limit: Some(3), consume: true }],
            ttl: wire_duration(LONG),
        };
        client!(MeterServiceClient, links[index % 2]).take_units(request).await.unwrap().into_inner().obstacle
    };
    for round in 0..20 {
        let obstacles = join_all((0..8).map(|index| take(index, round))).await;
        assert_eq!(obstacles.iter().filter(|obstacle| obstacle.is_none()).count(), 3);
    }
}
