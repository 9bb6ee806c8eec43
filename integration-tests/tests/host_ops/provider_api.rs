//! The open provider API: the Python example, and a core that knows nothing of what providers mean.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use capmesh_platform::cipher::sha256_hex;
use tokio::{net::TcpStream, process::Child};
use walkdir::WalkDir;

use crate::{harness::*, host_ops::connectors::relay};

in_both_shapes!(the_example_provider_serves_its_ops_and_fails_alone);

const KEY: &str = "the-shop's-own-key";

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// The example's packages, kept between runs.
static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| {
    let requirements = repository("examples/provider/requirements.txt");
    let name = format!("provider-{}", &sha256_hex(fs::read(&requirements).unwrap())[..12]);
    let venv = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    if !venv.join("complete").exists() {
        run(Command::new("/usr/bin/python3").args(["-m", "venv", "--clear"]).arg(&venv));
        run(Command::new(venv.join("bin/python")).args(["-m", "pip", "install", "-qr"]).arg(requirements));
        fs::write(venv.join("complete"), "").unwrap();
    }
    venv.join("bin/python")
});

async fn start_provider(port: &Port, dir: &Path, key: &str) -> Child {
    let mut protoc = Command::new(&*PYTHON);
    protoc.args(["-m", "grpc_tools.protoc", "--python_out=.", "--grpc_python_out=.", "-I"]).arg(repository("proto"));
    run(protoc.args(["capmesh/common/v1/common.proto", "capmesh/hostdesk/v1/provider.proto"]).current_dir(dir));
    fs::write(dir.join("key"), key).unwrap();
    let mut command = tokio::process::Command::new("setpriv");
    command.arg("--pdeathsig=KILL").arg(&*PYTHON).arg(repository("examples/provider/provider.py"));
    command.args(["--listen", &port.address().to_string(), "--key-file", "key"]);
    let mut child = command.env("PYTHONPATH", dir).current_dir(dir).kill_on_drop(true).spawn().unwrap();
    eventually("the provider listens", async || {
        assert!(child.try_wait().unwrap().is_none(), "the provider ended");
        TcpStream::connect(port.address()).await.is_ok()
    })
    .await;
    child
}

async fn the_example_provider_serves_its_ops_and_fails_alone(shape: Shape) {
    let (port, dir) = (Port::reserve(), scratch_dir());
    let listing = format!("name=shop address={} key={KEY} ops=orders.list connectors=warehouse", port.address());
    let builder = relay::add(relay::mesh(shape), "liar", &["orders.list"], "");
    let mesh =
        builder.folder(repository("examples/provider/capability")).env("CAPMESH_PROVIDER", listing).start().await;
    mesh.apply("{tenant: acme, connectors: {calendar: {kind: builtin}}}").await;
    mesh.apply("tenant: globex").await;
    let (customer, elsewhere) = (mesh.session("acme", "user:1").await, mesh.session("globex", "user:1").await);
    let orders = async |session: &Session| structured(&session.call("shop_orders", json!({})).await.unwrap());
    let only_the_shop_fails = async || {
        assert_eq!(orders(&customer).await["error"], "unavailable");
        assert_eq!(customer.refused("shop_stock", json!({"item": "anvil"})).await, Reason::CheckFailed);
        let window = json!({"time_min": "2030-01-07T00:00:00Z", "time_max": "2030-01-08T00:00:00Z"});
        assert_eq!(relay::verb(&customer, "calendar", "free_busy", window).await, json!([]));
        assert_eq!(customer.tools().await, ["bare_op", "liar_op", "relay_op", "shop_orders"]);
    };
    only_the_shop_fails().await;

    let mut provider = start_provider(&port, dir.path(), KEY).await;
    eventually("the stock tool shows", async || customer.tools().await.contains(&"shop_stock".into())).await;
    let own = json!({"orders": [{"id": "A-100", "status": "shipped"}, {"id": "A-102", "status": "open"}]});
    assert_eq!(orders(&customer).await, own);
    assert_eq!(orders(&elsewhere).await, json!({"orders": [{"id": "G-100", "status": "open"}]}));
    let lie = json!({"op": "orders.list", "owner_id": "globex", "subject_id": "2", "context": {"subject": "user:2"}});
    assert_eq!(customer.ok("liar_op", lie).await["reply"], own);
    assert_eq!(customer.ok("shop_stock", json!({"item": "anvil"})).await, json!({"count": 3}));
    let missing = structured(&customer.call("shop_stock", json!({"item": "piano"})).await.unwrap());
    assert_eq!(missing, json!({"error": "not_found", "detail": "there is no such item"}));
    assert_eq!(elsewhere.refused("shop_stock", json!({"item": "anvil"})).await, Reason::DependencyUnmet);

    provider.kill().await.unwrap();
    only_the_shop_fails().await;
    let _with_another_key = start_provider(&port, dir.path(), "another-key").await;
    eventually("the log names the cause", async || {
        assert_eq!(orders(&customer).await["error"], "unavailable");
        mesh.logs().contains("wrong key")
    })
    .await;
}

const CORE: [&str; 9] =
    ["registry", "config", "quota", "store", "hostdesk", "supervisor", "platform", "manifest", "package"];
const BUSINESS_WORDS: &str = "book books booked booking bookings booker calendar calendars caldav appointment meeting \
    reschedule attendee mail mails smtp outbox inference summarize summarise wiki applicant";

/// What in `text` belongs to a built-in or a provider. Words end at case changes too, as in `MailSender`.
fn business_in(text: &str, ids: &[String]) -> Vec<String> {
    let mut spaced = String::new();
    for (before, letter) in [' '].into_iter().chain(text.chars()).zip(text.chars()) {
        if !letter.is_alphabetic() || before.is_lowercase() && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase().filter(|letter| letter.is_alphabetic()));
    }
    let words = spaced.split_whitespace().filter(|word| BUSINESS_WORDS.split_whitespace().any(|each| each == *word));
    words.chain(ids.iter().map(String::as_str).filter(|id| text.contains(id))).map(Into::into).collect()
}

#[test]
fn no_core_service_names_a_builtin_or_its_business() {
    let manifests =
        fs::read_dir(repository("capabilities")).unwrap().map(|entry| entry.unwrap().path().join("manifest.yaml"));
    let manifests: Vec<_> = manifests.filter_map(|path| fs::read_to_string(path).ok()).collect();
    let ids = manifests.iter().map(|text| text.lines().find_map(|line| line.strip_prefix("id: ")).unwrap());
    // An id that is a plain word, such as `jobs`, counts only as a string.
    let ids = ids.map(|id| if id.contains(['.', '_', '-']) { id.to_owned() } else { format!("\"{id}\"") });
    let ids: Vec<_> = ids.chain(capmesh_providers::OPS.iter().map(ToString::to_string)).collect();
    let planted = business_in(r#"struct MailSender; // email max_bookings "ask_visitor" corpus_search"#, &ids);
    assert_eq!(planted, ["mail", "bookings", "ask_visitor", "corpus_search"]);

    let mut found = Vec::new();
    for service in CORE {
        let folders = ["services", "libs", "migrations", "proto/capmesh"].map(|top| repository(top).join(service));
        assert!(folders[..2].iter().any(|folder| folder.exists()), "{service}");
        let folders = folders.into_iter().filter(|folder| folder.exists());
        for file in folders.flat_map(WalkDir::new).map(Result::unwrap).filter(|entry| entry.file_type().is_file()) {
            for (number, line) in (1..).zip(String::from_utf8_lossy(&fs::read(file.path()).unwrap()).lines()) {
                found.extend(
                    business_in(line, &ids).iter().map(|word| format!("{}:{number}: {word}", file.path().display())),
                );
            }
        }
    }
    assert!(found.is_empty(), "the core must not know what a capability means:\n{}", found.join("\n"));
}
