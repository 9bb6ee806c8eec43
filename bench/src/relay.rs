//! The floor: `CallTool` passed over two gRPC hops to the echo server in bubblewrap, with no check and no record.

use std::{
    collections::HashMap,
    convert::Infallible,
    process::Stdio,
    sync::{Arc, Mutex},
};

use capmesh_proto::registry::v1::{
    CallToolRequest, CallToolResponse, Outcome, session_service_client::SessionServiceClient,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
    sync::{mpsc, oneshot},
};
use tonic::{
    Request, Response, Status,
    body::Body,
    codegen::http,
    transport::{Channel, Server},
};
use tower::{service_fn, util::BoxCloneService};

type Hop = BoxCloneService<http::Request<Body>, http::Response<Body>, Infallible>;

/// `next` is `child` for the second hop, `local` for both hops, or the address of a second hop.
pub async fn serve(listen: &str, next: &str) {
    let hop = match next {
        "child" => to_child(),
        "local" => {
            let client = SessionServiceClient::new(to_child());
            let client = Arc::new(Mutex::new(client));
            hop(move |request| {
                let mut client = client.lock().unwrap().clone();
                async move { client.call_tool(request).await }
            })
        }
        address => {
            let client =
                SessionServiceClient::new(Channel::from_shared(format!("http://{address}")).unwrap().connect_lazy());
            hop(move |request| {
                let mut client = client.clone();
                async move { client.call_tool(request).await }
            })
        }
    };
    Server::builder().serve(listen.parse().unwrap(), hop).await.unwrap();
}

fn hop<F>(call: impl Fn(CallToolRequest) -> F + Clone + Send + 'static) -> Hop
where
    F: Future<Output = Result<Response<CallToolResponse>, Status>> + Send + 'static,
{
    BoxCloneService::new(service_fn(move |request: http::Request<Body>| {
        let call = call.clone();
        let method = service_fn(move |request: Request<CallToolRequest>| call(request.into_inner()));
        async move { Ok(tonic::server::Grpc::new(tonic_prost::ProstCodec::default()).unary(method, request).await) }
    }))
}

#[derive(Deserialize)]
struct Reply {
    id: u64,
    result: Box<RawValue>,
}

fn to_child() -> Hop {
    let mut command = Command::new("bwrap");
    command.args(["--unshare-all", "--die-with-parent", "--ro-bind", "/", "/"]).arg(std::env::current_exe().unwrap());
    let mut child = command.arg("echo").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let (calls, mut queue) = mpsc::channel::<(String, oneshot::Sender<Box<RawValue>>)>(1024);
    tokio::spawn(async move {
        let (mut waiting, mut batch, mut id) = (HashMap::new(), Vec::new(), 0_u64);
        loop {
            tokio::select! {
                _ = queue.recv_many(&mut batch, 64) => {
                    let mut lines = String::new();
                    for (arguments, answer) in batch.drain(..) {
                        id += 1;
                        waiting.insert(id, answer);
                        let params = format!(r#"{{"name":"echo","arguments":{arguments}}}"#);
                        lines += &format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"method\":\"tools/call\",\"params\":{params}}}\n");
                    }
                    input.write_all(lines.as_bytes()).await.unwrap();
                }
                line = output.next_line() => {
                    let reply: Reply = serde_json::from_str(&line.unwrap().unwrap()).unwrap();
                    let _ = waiting.remove(&reply.id).unwrap().send(reply.result);
                }
            }
        }
    });
    hop(move |request| {
        let calls = calls.clone();
        async move {
            let (answer, answered) = oneshot::channel();
            calls.send((request.arguments_json, answer)).await.unwrap();
            let result_json = answered.await.unwrap().get().to_owned();
            Ok(Response::new(CallToolResponse {
                outcome: Outcome::Succeeded.into(),
                result_json,
                ..Default::default()
            }))
        }
    })
}
