//! Starting, stopping and being killed.

use std::os::unix::fs::MetadataExt;

use crate::harness::*;

in_both_shapes!(an_ordinary_user_can_run_it_from_a_long_state_dir);

async fn an_ordinary_user_can_run_it_from_a_long_state_dir(shape: Shape) {
    let mut mesh = Mesh::builder(shape).ordinary_user().private_postgres().state_dir(&"long ".repeat(40)).start().await;
    assert_ne!(mesh.state_dir().metadata().unwrap().uid(), 0);
    mesh.restart().await;
}
