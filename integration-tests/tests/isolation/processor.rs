//! Children's shares of the processor. The bench measures what they are worth; this shows that the kernel has them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{harness::*, unruly::*};

/// With a name that tells the child from outside.
async fn child(mesh: &Mesh, session: &Session, id: &str) -> u32 {
    let name = instance(session, id).await[..15].to_owned();
    run(session, id, &format!("with open('/proc/self/comm', 'w') as file: file.write('{name}')")).await;
    let is_named = |pid: &u32| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|comm| comm.trim() == name);
    sandboxed(mesh).into_iter().find(is_named).unwrap()
}

/// In the hierarchy that has the cpu controller.
fn cgroup(pid: u32) -> PathBuf {
    let listed = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let lines = listed.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    let v1 = lines.clone().find(|(controllers, _)| controllers.split(',').any(|name| name == "cpu"));
    let root = Path::new(if v1.is_some() { "/sys/fs/cgroup/cpu" } else { "/sys/fs/cgroup" });
    root.join(v1.or(lines.clone().next_back()).unwrap().1)
}

fn niceness(pid: u32) -> i32 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').nth(16).unwrap().parse().unwrap()
}

/// Which of the two it shows depends on the machine, and `capmesh doctor` must name the same.
async fn children_get_their_tenant_s_share_or_else_a_lower_priority(builder: Builder) {
    let builder = add(add(builder.env("CAPMESH_SPARES", 1), "u", json!({})), "slow", json!({"env": {"MODE": "slow"}}));
    let mut mesh = start(builder).await;
    let (acme, bolt) = (mesh.session("acme", "user:a").await, mesh.session("bolt", "user:a").await);
    let (first, second, other) =
        (child(&mesh, &acme, "u").await, child(&mesh, &acme, "slow").await, child(&mesh, &bolt, "u").await);
    let host = mesh.pid(Service::Supervisor);
    if !mesh.cli(&["doctor"]).await.stdout.contains("tenants get equal shares") {
        assert_eq!([first, second, other].map(niceness), [19.min(niceness(host) + 10); 3]);
        return;
    }
    let share = |pid| cgroup(pid).parent().unwrap().to_owned();
    let (of_acme, of_bolt) = (share(first), share(other));
    assert!(share(second) == of_acme && of_bolt != of_acme && of_bolt.parent() == of_acme.parent());
    assert!(cgroup(host).starts_with(of_acme.parent().unwrap()));
    eventually("a spare has joined its tenant", async || share(child(&mesh, &bolt, "slow").await) == of_bolt).await;

    let gives_way = |share: &Path| fs::read_to_string(share.join("cpu.idle")).unwrap().trim() == "1";
    let spin =
        "for _ in range(4):\n  if not os.fork():\n    while not os.path.exists('/tmp/stop'): pass\n    os._exit(0)";
    eventually("neither gives way", async || !gives_way(&of_acme) && !gives_way(&of_bolt)).await;
    // On a busy machine an equal share can be less than the allowance.
    let weight = ["cpu.shares", "cpu.weight"].map(|file| of_acme.join(file)).into_iter().find(|file| file.exists());
    fs::write(weight.unwrap(), "10000").unwrap();
    run(&acme, "u", spin).await;
    eventually("the spinning tenant gives way", async || gives_way(&of_acme)).await;
    assert!(!gives_way(&of_bolt));
    run(&acme, "u", "open('/tmp/stop', 'w').close()").await;
    eventually("it has its share again", async || !gives_way(&of_acme)).await;

    let children = sandboxed(&mesh);
    mesh.kill_all();
    eventually("its children are gone", async || !children.iter().copied().any(is_running)).await;
    mesh.start().await;
    assert!(!of_acme.exists() && !of_bolt.exists());
    let last = share(child(&mesh, &mesh.session("acme", "user:a").await, "u").await);
    mesh.stop().await;
    assert!(!last.exists());
}

#[tokio::test]
async fn as_this_user() {
    children_get_their_tenant_s_share_or_else_a_lower_priority(Mesh::builder(Shape::Up)).await;
}

#[tokio::test]
async fn as_an_ordinary_user() {
    children_get_their_tenant_s_share_or_else_a_lower_priority(Mesh::builder(Shape::Up).ordinary_user()).await;
}
