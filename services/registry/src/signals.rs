//! Passes short-lived messages between gateway replicas, through PostgreSQL's NOTIFY.

use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_platform::{database::db_error, error::internal, pool::Pool};
use capmesh_proto::registry::v1::{SendSignalRequest, WatchSignalsResponse};
use futures::{StreamExt, stream, stream::BoxStream};
use prost::Message;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};

use crate::{Result, input};

const CHANNEL: &str = "capmesh_signals";
const MAX_BODY_BYTES: usize = 1 << 20;
/// A notification holds under 8000 bytes, and base64 adds a third.
const PIECE_BYTES: usize = 5700;

/// Each piece starts with the number of those that follow it. One transaction's arrive together and in order.
pub async fn send(pool: &Pool, SendSignalRequest { tag, body }: SendSignalRequest) -> Result<()> {
    input::names(&[("tag", &tag)])?;
    input::at_most("the message", body.len(), MAX_BODY_BYTES, "bytes")?;
    let encoded = WatchSignalsResponse { tag, body }.encode_to_vec();
    let pieces = encoded.chunks(PIECE_BYTES);
    let following = (0..pieces.len()).rev();
    let pieces: Vec<_> =
        following.zip(pieces).map(|(left, piece)| format!("{left} {}", BASE64_STANDARD.encode(piece))).collect();
    let notify = sqlx::query("SELECT pg_notify($1, piece) FROM unnest($2::text[]) piece").bind(CHANNEL).bind(pieces);
    notify.execute(pool).await.map(drop).map_err(db_error)
}

/// Listens on a connection of its own, which the pool's users never wait for. Ends when that breaks.
/// Without a way to listen it stays silent, which does for a single gateway.
pub async fn watch(options: Option<PgConnectOptions>) -> Result<BoxStream<'static, Result<WatchSignalsResponse>>> {
    let Some(options) = options else { return Ok(stream::pending().boxed()) };
    let own = PgPoolOptions::new().max_connections(1).connect_lazy_with(options);
    let mut listener = PgListener::connect_with(&own).await.map_err(db_error)?;
    listener.listen(CHANNEL).await.map_err(db_error)?;
    Ok(stream::try_unfold(listener, |mut listener| async move {
        let mut encoded = Vec::new();
        while let Some(notification) = listener.try_recv().await.map_err(db_error)? {
            let (left, piece) = notification.payload().split_once(' ').unwrap_or_default();
            BASE64_STANDARD.decode_vec(piece, &mut encoded).map_err(internal)?;
            if left == "0" {
                return Ok(Some((WatchSignalsResponse::decode(&*encoded).map_err(internal)?, listener)));
            }
        }
        Ok(None)
    })
    .boxed())
}
