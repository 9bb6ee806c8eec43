//! Pulling images from a real registry.

use std::{fs, io::Write, path::Path, process::Command};

use capmesh_oci::{Image, OciError, pull_with_logins};
use flate2::{Compression, write::GzEncoder};

use crate::{harness::*, support::images::*, unruly};

fn layer(files: &[(&str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        builder.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

/// The image, and the text of its file `which`.
async fn pull(name: &str, logins: Option<&Path>) -> Result<(Image, String), OciError> {
    let dir = scratch_dir();
    let image = pull_with_logins(&name.parse().unwrap(), logins, &dir.path().join("root"), drop).await?;
    Ok((image, fs::read_to_string(dir.path().join("root/which")).unwrap()))
}

#[tokio::test]
async fn this_machine_s_image_is_chosen_and_its_digest_outlives_the_tag() {
    let registry = ImageRegistry::start(Login::None).await;
    let (name, mut manifests) = (|tag: &str| format!("{}/app:{tag}", registry.address()), Vec::new());
    for (tag, architecture, variant) in
        [("other", "s390x", None), ("v9", ARCHITECTURE, Some("v9")), ("own", ARCHITECTURE, None)]
    {
        let run = json!({"Cmd": ["go"], "WorkingDir": "/made", "Env": ["A=b"], "Entrypoint": null});
        let layers = [layer(&[("which", "lower")]), layer(&[("which", tag)])];
        let mut pushed = registry.push(&format!("app:{tag}"), architecture, run, &[&layers[0], &layers[1]]).await;
        pushed["platform"] = json!({"os": "linux", "architecture": architecture, "variant": variant});
        manifests.push(pushed);
    }
    let index = |manifests: &[Value]| json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": manifests});
    let pushed = registry.push_manifest("app:1", &index(&manifests)).await;
    let (image, which) = pull(&name("1"), None).await.unwrap();
    assert_eq!(image.pinned, format!("{}@{}", name("1"), pushed["digest"].as_str().unwrap()));
    assert_eq!((&*which, &*image.working_dir, &*image.env["A"], &*image.cmd[0]), ("own", "/made", "b", "go"));

    registry.push_manifest("app:1", &index(&manifests[..1])).await;
    assert_eq!(pull(&image.pinned, None).await.unwrap(), (image, which));
    for tag in ["1", "other"] {
        let refusal = pull(&name(tag), None).await.unwrap_err();
        assert!(matches!(&refusal, OciError::Platform { offered, .. } if offered == "linux/s390x"), "{refusal}");
    }
    assert!(matches!(pull(&name("absent"), None).await, Err(OciError::NotFound)));
}

#[tokio::test]
async fn what_does_not_match_its_digest_is_refused() {
    let (registry, genuine) = (ImageRegistry::start(Login::None).await, layer(&[("which", "genuine")]));
    let manifest = registry.push("app:1", ARCHITECTURE, json!({}), &[&genuine]).await;
    let name = format!("{}/app:1", registry.address());
    for blob in [descriptor("", &genuine), manifest] {
        assert_eq!(pull(&name, None).await.unwrap().1, "genuine");
        let path = registry.stored(blob["digest"].as_str().unwrap());
        let before = fs::read(&path).unwrap();
        let mut changed = before.clone();
        // In the layer this is a time, which gzip does not check.
        changed[4] ^= u8::from(before == genuine);
        changed.write_all(if before == genuine { b"" } else { b" " }).unwrap();
        for bytes in [changed, [&before, [b' '; 9].as_slice()].concat()] {
            fs::write(&path, bytes).unwrap();
            let refusal = pull(&name, None).await.unwrap_err();
            assert!(matches!(refusal, OciError::Corrupt(_)), "{refusal}");
        }
        fs::write(&path, before).unwrap();
    }
}

#[tokio::test]
async fn a_private_registry_takes_docker_s_login() {
    for login in [Login::Password, Login::Token] {
        let (registry, wrong) = (ImageRegistry::start(login).await, scratch_dir());
        registry.push("team/unruly:1", ARCHITECTURE, json!({}), &[&layer(&[("which", "private")])]).await;
        let name = format!("{}/team/unruly:1", registry.address());
        assert_eq!(pull(&name, Some(&registry.docker_config())).await.unwrap().1, "private");
        let config = json!({"auths": {registry.address(): {"username": USER, "password": "not-this"}}});
        fs::write(wrong.path().join("config.json"), config.to_string()).unwrap();
        for (logins, expected) in [(None, "wants a login for this image"), (Some(wrong.path()), "refuses the login")] {
            let refusal = pull(&name, logins).await.unwrap_err();
            assert!(matches!(refusal, OciError::Denied { why, .. } if why == expected), "{refusal}");
        }
    }
}

#[tokio::test]
async fn a_pulled_image_runs_as_it_says() {
    let (registry, builder) = (ImageRegistry::start(Login::None).await, Mesh::builder(Shape::Up));
    let (name, folder) = (registry.push_server("team/unruly:1").await, builder.capabilities_dir().join("u"));
    fs::create_dir(&folder).unwrap();
    let image = pull_with_logins(&name.parse().unwrap(), None, &folder.join("root"), drop).await.unwrap();
    let ((command, args), sandbox) = (image.command(None, &[]).unwrap(), json!({"plugin_dir": "root", "root": true}));
    let transport =
        json!({"command": command, "args": args, "env": image.env, "cwd": image.working_dir, "sandbox": sandbox});
    let mesh = unruly::start(unruly::add(builder, "u", transport)).await;
    let facts = "value = [os.getcwd(), os.environ['FROM_IMAGE'], os.readlink('/proc/self/exe')]";
    let facts = unruly::run(&mesh.session("acme", "user:a").await, "u", facts).await;
    assert_eq!(facts["value"], json!(["/app", "yes", "/opt/python/bin/python"]));
}

#[tokio::test]
async fn a_registry_with_a_private_authority_needs_its_certificate() {
    let (plain, dir) = (ImageRegistry::start(Login::None).await, scratch_dir());
    plain.push("app:1", ARCHITECTURE, json!({"Cmd": ["go"]}), &[&layer(&[("which", "secured")])]).await;
    let (registry, certificate) = plain.over_tls().await;
    let name = format!("{}/app:1", registry.address());
    let refusal = pull(&name, None).await.unwrap_err();
    assert!(matches!(refusal, OciError::Certificate(_)), "{refusal}");

    let mut add = Command::new(&*BINARY);
    add.args(["add", &format!("oci:{name}"), "--state-dir"]).arg(dir.path());
    add.env_clear().env("SSL_CERT_FILE", certificate);
    Output::of(add).await.success();
    assert_eq!(fs::read_to_string(dir.path().join("capabilities/app/package/which")).unwrap(), "secured");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_image_can_write_to_the_volumes_that_it_declares_and_keeps_its_variables() {
    let (registry, mesh) = (ImageRegistry::start(Login::None).await, unruly::start(Mesh::builder(Shape::Up)).await);
    let run = json!({
        "Cmd": ["/opt/python/bin/python3", "-S", "/app/server.py"], "Volumes": {"/var/data/": {}, "/app": {}, "/tmp": {}},
        "Env": ["A=yes", "B=1_000", "C=1.10", "D=null", "E=", "F=a\nb"],
    });
    registry.push("app:1", ARCHITECTURE, run, &[&SERVER_LAYER]).await;
    let image = format!("oci:{}/app:1", registry.address());
    for (id, flags, after_a_crash) in [("kept", &["--state"][..], "xx"), ("lost", &[], "x")] {
        mesh.cli(&[&["add", &image, "--tenant=acme", "--acl=always", "--id", id], flags].concat()).await.success();
        let session = mesh.session("acme", "user:a").await;
        let note = "with open('/var/data/a', 'a') as file: file.write('x')\nvalue = open('/var/data/a').read()";
        assert_eq!(unruly::run(&session, id, note).await, json!({"value": "x"}));
        assert_eq!(session.refused(&format!("{id}_crash"), json!({})).await, Reason::CapabilityCrashed);
        assert_eq!(unruly::run(&session, id, note).await, json!({"value": after_a_crash}));
        let variables = unruly::run(&session, id, "value = [os.environ[name] for name in 'ABCDEF']").await;
        assert_eq!(variables["value"], json!(["yes", "1_000", "1.10", "null", "", "a\nb"]));
    }
}
