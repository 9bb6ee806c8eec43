//! What a newcomer waits for: a session, and a tenant's first call.

use capmesh_proto::registry::v1::OpenSessionRequest;

use crate::{
    clients::Caller,
    harness::*,
    hosts::{self, Host},
    load::{self, SECOND, at_most, median},
};

const MANY: usize = 50;
const NEW_TENANTS: usize = 9;

pub async fn opening() {
    let mut meshes = Vec::new();
    for count in [1, MANY] {
        let ids: Vec<_> = (0..count).map(|number| format!("echo{number}")).collect();
        let mesh = ids.iter().fold(hosts::up(), |builder, id| builder.echo(id, json!({}))).start().await;
        mesh.grant(&Vec::from_iter(ids.iter().map(String::as_str))).await;
        meshes.push((mesh.sessions(&mesh.member("acme").await), count, mesh));
    }
    let peers = Host::peers().await;
    let clients = peers.each_ref().map(Host::mcp);
    let times = load::medians(4, SECOND / 2, async |kind| match meshes.get(kind) {
        Some((client, count, _)) => {
            let opened = client.clone().open_session(OpenSessionRequest::default()).await.unwrap();
            assert_eq!(opened.get_ref().tools.len(), *count);
        }
        None => {
            let listed = clients[kind - 2].opened().await.request("tools/list", json!({})).await;
            assert_eq!(listed["tools"][0]["name"], "echo");
        }
    })
    .await;
    for (_, _, mesh) in &meshes {
        assert!(crate::memory::sandboxed(mesh).is_empty(), "opening a session has started a child");
    }
    println!("| session and tool list | p50 ms |\n|---|---|");
    for (name, time) in
        ["OpenSession, 1 capability", "OpenSession, 50", peers[0].name, peers[1].name].iter().zip(&times)
    {
        println!("| {name} | {time:.2} |");
    }
    println!();
    at_most("OpenSession over the fastest peer", times[0] / times[2].min(times[3]), 1.0);
    at_most("50 capabilities over one", times[1] / times[0], 3.0);
}

pub async fn first_call() {
    let server = "/plugin/node_modules/@modelcontextprotocol/server-everything/dist/index.js";
    let sandbox = json!({"plugin_dir": hosts::installed("everything")});
    let transport = json!({"kind": "sandbox_stdio", "command": "node", "args": [server], "sandbox": sandbox});
    let manifest = json!({"id": "everything", "title": "Everything", "transport": transport}).to_string();
    let mut meshes = Vec::new();
    for spares in [0, 1] {
        let mesh = hosts::up().env("CAPMESH_SPARES", spares).capability("everything", &manifest, &[]).start().await;
        mesh.grant(&["everything"]).await;
        meshes.push((mesh, Vec::new()));
    }
    for tenant in 0..=NEW_TENANTS {
        for (mesh, times) in &mut meshes {
            let caller = Caller::of(&mesh.member_session(&format!("t{tenant}")).await, "everything_echo");
            times.push(load::timed(caller.echo()).await);
            tokio::time::sleep(SECOND).await;
        }
    }
    // A server gets its spare once its first tenant has shown that it is slow to start.
    let (cold, spare) = (median(&meshes[0].1[1..]), median(&meshes[1].1[1..]));
    println!("server-everything: {cold:.0} ms from cold, {spare:.1} ms with a spare\n");
    at_most("a new tenant's first call, over the cold start", spare / cold, 0.1);
}
