use std::{io::Write, os::unix::fs::MetadataExt};

use EntryType::{Char, Directory, Fifo, Link, Regular, Symlink};
use tar::Header;
use tempfile::{TempDir, tempdir};

use super::*;

/// Entries of (type, name, link target or contents).
type Layer<'a> = &'a [(EntryType, &'a str, &'a str)];

/// Writes names that `tar::Builder` would refuse, and sets every bit of the mode.
fn archive(layer: Layer) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (kind, name, text) in layer {
        let (mut header, data) = (Header::new_gnu(), if *kind == Regular { text } else { "" });
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if matches!(kind, Symlink | Link) {
            header.set_link_name_literal(text).unwrap();
        }
        header.set_entry_type(*kind);
        header.set_mode(0o7777);
        header.set_size(data.len() as u64);
        header.set_cksum();
        builder.append(&header, data.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

/// Each file as `name=text`, link as `name->target`, and empty folder as `name/`.
fn listing(root: &Path, below: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for entry in fs::read_dir(root.join(below)).unwrap().map(io::Result::unwrap) {
        let (name, kind) = (below.join(entry.file_name()), entry.file_type().unwrap());
        if kind.is_symlink() {
            found.push(format!("{}->{}", name.display(), entry.path().read_link().unwrap().display()));
        } else if kind.is_dir() {
            let inner = listing(root, &name);
            found.extend(if inner.is_empty() { vec![format!("{}/", name.display())] } else { inner });
        } else {
            found.push(format!("{}={}", name.display(), fs::read_to_string(entry.path()).unwrap()));
        }
    }
    found.sort();
    found
}

/// A root in `root`, beside a file that no layer may touch.
fn surroundings() -> (TempDir, Root) {
    let outer = tempdir().unwrap();
    fs::write(outer.path().join("kept"), "mine").unwrap();
    let root = Root::create(&outer.path().join("root"), Bounds { bytes: 1 << 20, entries: 100 }).unwrap();
    (outer, root)
}

fn flatten_in((outer, mut root): (TempDir, Root), layers: &[Layer]) -> std::result::Result<String, String> {
    let applied = layers.iter().try_for_each(|layer| root.apply(archive(layer).as_slice()));
    let mut beside = listing(outer.path(), Path::new(""));
    beside.retain(|name| !name.starts_with("root/"));
    assert_eq!((beside, outer.path().join("kept").metadata().unwrap().nlink()), (vec!["kept=mine".to_owned()], 1));
    applied.map(|()| listing(&root.dir, Path::new("")).join(" ")).map_err(|error| error.to_string())
}

fn flatten(layers: &[Layer]) -> std::result::Result<String, String> {
    flatten_in(surroundings(), layers)
}

#[test]
fn a_later_layer_replaces_whatever_has_the_same_name_and_merges_folders() {
    let lower: Layer =
        &[(Regular, "./a/x", "1"), (Regular, "/b", "1"), (Regular, "c/x", "1"), (Symlink, "d", "c"), (Link, "e", "b")];
    let upper: Layer = &[(Regular, "a", "2"), (Regular, "b", "2"), (Regular, "c/", ""), (Directory, "d", "")];
    assert_eq!(flatten(&[lower, upper]).unwrap(), "a=2 b=2 c/x=1 d/ e=1");
}

#[test]
fn whiteouts_hide_only_the_lower_layers_wherever_they_stand_in_their_own() {
    let lower: Layer =
        &[(Regular, "a/old", "1"), (Regular, "a/in/old", "1"), (Regular, "b/x", "1"), (Regular, "c", "1")];
    let mut upper = vec![
        (Regular, "a/in/new", "2"),
        (Regular, "a/.wh..wh..opq", ""),
        (Regular, ".wh.b", ""),
        (Regular, "c", "2"),
        (Regular, ".wh.c", ""),
        (Regular, "absent/.wh.x", ""),
    ];
    for _ in 0..2 {
        assert_eq!(flatten(&[lower, &upper]).unwrap(), "a/in/new=2 c=2");
        upper.reverse();
    }
    assert_eq!(flatten(&[lower, &[(Regular, ".wh..wh..opq", "")]]).unwrap(), "");
}

#[test]
fn links_are_followed_as_if_the_folder_were_the_root() {
    let merged: Layer = &[(Symlink, "lib", "usr/lib"), (Symlink, "var/run", "/run")];
    let upper: Layer = &[(Regular, "lib/a", "1"), (Regular, "var/run/b", "2"), (Link, "c", "/lib/a")];
    assert_eq!(flatten(&[merged, upper]).unwrap(), "c=1 lib->usr/lib run/b=2 usr/lib/a=1 var/run->/run");

    let up: Layer = &[(Symlink, "up", "../..//.."), (Symlink, "file", "../kept")];
    let through: Layer = &[(Regular, "up/.wh.kept", ""), (Regular, "up/.wh..wh..opq", ""), (Regular, "up/kept", "x")];
    assert_eq!(flatten(&[up, through]).unwrap(), "file->../kept kept=x up->../..//..");
    let over: Layer = &[(Link, "copy", "file"), (Regular, "file", "x"), (Regular, ".wh.up", "")];
    assert_eq!(flatten(&[up, over]).unwrap(), "copy->../kept file=x");

    let (outer, root) = surroundings();
    let absolute = outer.path().display().to_string();
    let flat = flatten_in((outer, root), &[&[(Symlink, "out", &absolute), (Regular, "out/kept", "x")]]).unwrap();
    assert!(flat.contains(&format!("{}/kept=x", &absolute[1..])), "{flat}");
}

#[test]
fn what_could_only_be_meant_to_leave_the_folder_is_refused() {
    let cases: [(Layer, &str); 8] = [
        (&[(Regular, "../kept", "x")], "no `..`"),
        (&[(Regular, "../.wh.kept", "")], "no `..`"),
        (&[(Regular, ".wh...", "")], "must name a file"),
        (&[(Regular, ".wh.", "")], "must name a file"),
        (&[(Link, "copy", "../kept")], "no `..`"),
        (&[(Symlink, "up", ".."), (Link, "copy", "up/kept")], "an earlier file"),
        (&[(Symlink, "a", "b"), (Symlink, "b", "a"), (Regular, "a/x", "")], "too many links"),
        (&[(Regular, "a", ""), (Regular, "a/x", "")], "is a file"),
    ];
    for (layer, why) in cases {
        assert!(flatten(&[layer]).unwrap_err().contains(why), "{layer:?}");
    }
}

#[test]
fn devices_are_left_out_and_no_mode_has_a_special_bit() {
    let (_outer, mut root) = surroundings();
    let layer = archive(&[(Char, "null", ""), (Fifo, "pipe", ""), (Directory, "d", ""), (Regular, "d/su", "x")]);
    root.apply(layer.as_slice()).unwrap();
    assert_eq!(listing(&root.dir, Path::new("")), ["d/su=x"]);
    assert_eq!(["d", "d/su"].map(|name| root.dir.join(name).metadata().unwrap().mode() & 0o7777), [0o755; 2]);
}

#[test]
fn gzip_and_zstd_are_read_in_several_frames_and_not_when_cut_short() {
    let plain = archive(&[(Regular, "a", &"text".repeat(500))]);
    let gzip = |part: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(part).and_then(|()| encoder.finish()).unwrap()
    };
    let metadata = b"\x50\x2a\x4d\x18\x01\0\0\0m".as_slice();
    let zstd = |part: &[u8]| [metadata, &zstd::encode_all(part, 1).unwrap()].concat();
    let (first, second) = plain.split_at(700);
    for layer in [[gzip(first), gzip(second)].concat(), [zstd(first), zstd(second)].concat()] {
        let (_outer, mut root) = surroundings();
        root.apply(layer.as_slice()).unwrap();
        assert_eq!(fs::read_to_string(root.dir.join("a")).unwrap(), "text".repeat(500));
        assert!(matches!(root.apply(&layer[..layer.len() - 3]), Err(PackageError::Archive(_))));
    }
}

#[test]
fn a_layer_may_end_after_its_last_file_s_content_but_not_within_it() {
    let whole = archive(&[(Regular, "a", "text")]);
    for length in [512 + 4, 512 + 5, 1024] {
        let (_outer, mut root) = surroundings();
        root.apply(&whole[..length]).unwrap();
        assert_eq!(listing(&root.dir, Path::new("")), ["a=text"]);
    }
    for length in [300, 512, 512 + 3] {
        let (_outer, mut root) = surroundings();
        assert!(matches!(root.apply(&whole[..length]), Err(PackageError::Archive(_))), "{length}");
    }
}

#[test]
fn the_bounds_hold_for_all_layers_together() {
    let text = "x".repeat(600 << 10);
    let (large, many): (Layer, Layer) = (&[(Regular, "a", &text)], &[(Regular, ".wh.a", ""); 60]);
    assert!(flatten(&[large, many]).is_ok());
    assert!(flatten(&[large, large]).unwrap_err().contains("limit of 1 MiB"));
    assert!(flatten(&[many, many]).unwrap_err().contains("limit of 100 files"));
}
