use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::time::{Duration, SystemTime};

use capmesh_manifest::Trust;
use flate2::write::GzEncoder;
use tar::{EntryType, Header};
use tempfile::{TempDir, tempdir};

use super::*;

fn folder(plugin_dir: &str) -> TempDir {
    let dir = tempdir().unwrap();
    let manifest = format!("id: a\ntransport:\n  kind: stdio\n  command: x\n  sandbox: {{plugin_dir: {plugin_dir}}}\n");
    fs::write(dir.path().join(MANIFEST_FILE), manifest).unwrap();
    fs::create_dir(dir.path().join("bin")).unwrap();
    fs::write(dir.path().join("bin/run"), "one").unwrap();
    dir
}

fn version(dir: &Path) -> String {
    Folder::read(dir, Trust::Operator).unwrap().version().unwrap()
}

/// Entries of (type, name, link target or contents), with names that `tar::Builder` would refuse to write.
pub(super) fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (kind, name, text) in entries {
        let is_link = matches!(kind, EntryType::Symlink | EntryType::Link);
        let data = if is_link { "" } else { text };
        let mut header = header(*kind, name, data.len() as u64);
        if is_link {
            header.set_link_name_literal(text).unwrap();
            header.set_cksum();
        }
        builder.append(&header, data.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

fn header(kind: EntryType, name: &str, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_mode(0o4777);
    header.set_size(size);
    header.set_cksum();
    header
}

fn refusal(bytes: &[u8]) -> String {
    unpack(bytes, tempdir().unwrap().path()).unwrap_err().to_string()
}

#[test]
fn a_package_survives_packing_with_its_version_times_and_links() {
    let source = folder(".");
    let at = |name: &str| source.path().join(name);
    let then = SystemTime::UNIX_EPOCH + Duration::from_secs(1_600_000_000);
    File::open(at("bin/run")).unwrap().set_modified(then).unwrap();
    fs::set_permissions(at("bin/run"), Permissions::from_mode(0o700)).unwrap();
    fs::write(at(&"n".repeat(200)), "long").unwrap();
    symlink("/usr/bin/python3", at("bin/python")).unwrap();
    symlink("./bin//run", at("untidy")).unwrap();
    symlink("x/".repeat(100), at("far")).unwrap();
    fs::create_dir(at(".git")).unwrap();
    let _socket = UnixListener::bind(at("socket")).unwrap();

    let mut plain = Vec::new();
    Folder::read(source.path(), Trust::Owner).unwrap().pack(&mut plain).unwrap();
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&plain).unwrap();
    for bytes in [plain, gzip.finish().unwrap()] {
        let copy = tempdir().unwrap();
        unpack(bytes.as_slice(), copy.path()).unwrap();
        assert_eq!(version(copy.path()), version(source.path()));
        let run = fs::metadata(copy.path().join("bin/run")).unwrap();
        assert_eq!((run.mode() & 0o7777, run.modified().unwrap()), (0o755, then));
        assert!(!copy.path().join(".git").exists() && !copy.path().join("socket").exists());
        for length in [1, 512, bytes.len() / 2] {
            let cut = &bytes[..length.min(bytes.len() - 1)];
            assert!(refusal(cut).contains("not a whole tar"), "{length}");
        }
    }
}

#[test]
fn the_version_follows_contents_names_modes_and_links_but_not_times() {
    let dir = folder("bin");
    let at = |name: &str| dir.path().join(name);
    let mut seen = vec![version(dir.path())];
    File::open(at("bin/run")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    fs::write(at("outside"), "").unwrap();
    assert_eq!(version(dir.path()), seen[0]);
    let changes: [&dyn Fn() -> io::Result<()>; 6] = [
        &|| fs::write(at("bin/run"), "two"),
        &|| fs::set_permissions(at("bin/run"), Permissions::from_mode(0o755)),
        &|| fs::rename(at("bin/run"), at("bin/ran")),
        &|| symlink("a", at("bin/link")),
        &|| fs::remove_file(at("bin/link")).and_then(|()| symlink("b", at("bin/link"))),
        &|| File::options().append(true).open(at(MANIFEST_FILE))?.write_all(b"title: new\n"),
    ];
    for change in changes {
        change().unwrap();
        assert!(!seen.contains(&version(dir.path())), "change {}", seen.len());
        seen.push(version(dir.path()));
    }
}

#[test]
fn nothing_is_written_outside_the_folder() {
    use EntryType::{Char, Directory, Link, Regular, Symlink};
    let attempt = |entries: &[(EntryType, &str, &str)]| {
        let outer = tempdir().unwrap();
        fs::write(outer.path().join("kept"), "mine").unwrap();
        let result = unpack(archive(entries).as_slice(), &outer.path().join("into"));
        let kept = outer.path().join("kept");
        assert_eq!((fs::read_to_string(&kept).unwrap().as_str(), fs::metadata(&kept).unwrap().nlink()), ("mine", 1));
        assert_eq!(fs::read_dir(outer.path()).unwrap().count(), 2);
        result.map_err(|error| error.to_string())
    };
    for (entries, why) in [
        (&[(Regular, "../kept", "x")][..], "no `..`"),
        (&[(Symlink, "up", ".."), (Regular, "up/kept", "x")], "is a link or a file"),
        (&[(Symlink, "up", ".."), (Directory, "up/new", "")], "is a link or a file"),
        (&[(Directory, "d", ""), (Symlink, "d", ".."), (Regular, "d/kept", "x")], "a folder already"),
        (&[(Symlink, ".", "..")], "a folder already"),
        (&[(Link, "copy", "../kept")], "no `..`"),
        (&[(Symlink, "up", ".."), (Link, "copy", "up/kept")], "an earlier file"),
        (&[(Symlink, "link", "../kept"), (Link, "copy", "link")], "an earlier file"),
        (&[(Char, "device", "")], "only files, folders and links"),
    ] {
        assert!(attempt(entries).unwrap_err().contains(why), "{entries:?}");
    }
    assert_eq!(attempt(&[(Symlink, "link", "../kept"), (Regular, "link", "x"), (Link, "d/copy", "./link")]), Ok(()));

    let outer = tempdir().unwrap();
    let absolute = outer.path().join("new");
    assert!(refusal(&archive(&[(Regular, absolute.to_str().unwrap(), "x")])).contains("must be relative"));
    assert!(!absolute.exists());
}

#[test]
fn size_and_count_are_bounded_both_ways() {
    assert!(refusal(header(EntryType::Regular, "big", MAX_BYTES + 1).as_bytes()).contains("limit of 512 MiB"));
    let endless_name = [header(EntryType::GNULongName, "n", 1 << 30).as_bytes().as_slice(), &[b'n'; 1 << 17]].concat();
    assert!(refusal(&endless_name).contains("headers or padding are over the limit"));
    let many = header(EntryType::Directory, ".", 0).as_bytes().repeat(MAX_ENTRIES as usize + 2);
    assert!(refusal(&many).contains("limit of 100000"));

    let dir = folder(".");
    File::create(dir.path().join("sparse")).unwrap().set_len(MAX_BYTES).unwrap();
    let folder = Folder::read(dir.path(), Trust::Operator).unwrap();
    assert!(matches!(folder.version(), Err(PackageError::TooLarge(MAX_BYTES))));
    assert!(matches!(folder.pack(io::sink()), Err(PackageError::TooLarge(MAX_BYTES))));
}

#[test]
fn a_missing_plugin_dir_is_a_finding_on_its_line() {
    let report = Folder::read(folder("gone").path(), Trust::Operator).unwrap().report;
    assert!(report.manifest.is_none());
    assert!(report.findings[0].render("m").starts_with("m:5: error: transport.sandbox.plugin_dir: cannot open `gone`"));
}

#[test]
fn only_the_operator_may_link_out_of_a_package() {
    let (dir, elsewhere) = (folder("out"), folder("."));
    symlink(elsewhere.path(), dir.path().join("out")).unwrap();
    assert!(Folder::read(dir.path(), Trust::Operator).unwrap().report.manifest.is_some());
    assert!(Folder::read(dir.path(), Trust::Owner).unwrap().report.manifest.is_none());

    fs::remove_file(dir.path().join(MANIFEST_FILE)).unwrap();
    symlink(elsewhere.path().join(MANIFEST_FILE), dir.path().join(MANIFEST_FILE)).unwrap();
    assert!(Folder::read(dir.path(), Trust::Operator).is_ok());
    assert!(matches!(Folder::read(dir.path(), Trust::Owner), Err(PackageError::Refused { .. })));
}

#[test]
fn an_archive_for_installing_has_the_same_version_and_nothing_from_beside_plugin_dir() {
    for plugin_dir in [".", "bin", "./bin/"] {
        let (source, copy, mut bytes) = (folder(plugin_dir), tempdir().unwrap(), Vec::new());
        fs::write(source.path().join("beside"), "").unwrap();
        Folder::read(source.path(), Trust::Owner).unwrap().pack_with_manifest(&mut bytes).unwrap();
        unpack(bytes.as_slice(), copy.path()).unwrap();
        assert_eq!(version(copy.path()), version(source.path()));
        assert_eq!(copy.path().join("beside").exists(), plugin_dir == ".");
    }
}
