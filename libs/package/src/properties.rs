//! What holds for any archive.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use capmesh_fuzz::Target;
use flate2::{Compression, write::GzEncoder};
use ring::digest::{Context, SHA256};
use tar::EntryType;
use tempfile::tempdir;
use walkdir::WalkDir;

use super::tests::archive;
use super::*;

/// How deep the package lies in the scratch folder. An input with more `..` than that is not unpacked.
const DEPTH: usize = 4;

/// Each line of the input is an entry: tar's type flag, a name, and its contents or link target. Bytes that are changed
/// at random would hardly ever pass a header's checksum. An absolute path starts at `scratch`.
fn archive_of(text: &str, scratch: &Path) -> Vec<u8> {
    let path = |word: &str| {
        let path = if word.starts_with('/') { format!("{}{word}", scratch.display()) } else { word.replace('\0', "") };
        path[..path.floor_char_boundary(99)].replace('\0', "")
    };
    let entry = |line: &str| {
        let mut words = line.splitn(3, ' ');
        let kind = EntryType::new(*words.next()?.as_bytes().first()?);
        Some((kind, path(words.next()?), path(words.next().unwrap_or_default())))
    };
    let entries: Vec<_> = text.split(';').filter_map(entry).collect();
    archive(&entries.iter().map(|(kind, name, text)| (*kind, &**name, &**text)).collect::<Vec<_>>())
}

/// All that is not the package, with whatever a write, a `chmod` or a hard link would change.
fn surroundings(scratch: &Path, package: &Path) -> Vec<(PathBuf, u32, u64, u64)> {
    let entries = WalkDir::new(scratch).sort_by_file_name().into_iter().filter_entry(|entry| entry.path() != package);
    let describe = |entry: walkdir::DirEntry| {
        let found = entry.metadata().unwrap();
        (entry.into_path(), found.mode(), found.len(), found.nlink())
    };
    entries.map(|entry| describe(entry.unwrap())).collect()
}

fn digest(dir: &Path) -> Vec<u8> {
    let mut digest = Context::new(&SHA256);
    tree::digest(&tree::list(dir, false, Bounds::USUAL).unwrap(), &mut digest).unwrap();
    digest.finish().as_ref().to_vec()
}

/// The digest of what the archive holds, if it is accepted.
fn unpacked(bytes: &[u8], scratch: &Path) -> Option<Vec<u8>> {
    let package = scratch.join("d/".repeat(DEPTH));
    fs::create_dir_all(&package).unwrap();
    fs::write(package.with_file_name("outside"), "untouched").unwrap();
    let before = surroundings(scratch, &package);
    let result = unpack(bytes, &package);
    assert_eq!(surroundings(scratch, &package), before, "something outside the package has changed");
    for entry in WalkDir::new(&package) {
        let found = entry.unwrap().metadata().unwrap();
        let is_plain = (found.is_file() || found.is_dir()) && found.mode() & 0o7000 == 0;
        assert!(is_plain || found.is_symlink(), "{found:?}");
        assert!(result.is_err() || found.is_symlink() || [0o644, 0o755].contains(&(found.mode() & 0o777)), "{found:?}");
    }
    let digest = result.ok().map(|()| digest(&package));
    if digest.is_some() {
        // The registry packs what it has unpacked, and each supervisor unpacks that.
        let (mut packed, copy) = (Vec::new(), tempdir().unwrap());
        tree::pack(&tree::list(&package, false, Bounds::USUAL).unwrap(), &mut packed).unwrap();
        unpack(&packed[..], copy.path()).unwrap();
        assert_eq!(Some(self::digest(copy.path())), digest, "the supervisor gets another package");
    }
    fs::remove_dir_all(package).unwrap();
    digest
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn check_entries(input: &[u8]) -> bool {
    let (text, scratch) = (String::from_utf8_lossy(input), tempdir().unwrap());
    text.matches("..").count() <= DEPTH && unpacked(&archive_of(&text, scratch.path()), scratch.path()).is_some()
}

fn check_bytes(input: &[u8]) -> bool {
    let scratch = tempdir().unwrap();
    let whole = unpacked(input, scratch.path());
    if whole.is_some() && !input.starts_with(&[0x1f, 0x8b]) {
        let gzipped = gzipped(input);
        assert_eq!(unpacked(&gzipped, scratch.path()), whole, "gzip changes the package");
        assert_eq!(unpacked(&gzipped[..gzipped.len() - 1], scratch.path()), None, "a cut archive is accepted");
        let half = unpacked(&input[..input.len() / 2], scratch.path());
        assert!(half.is_none() || half == whole, "a part of the package passes for all of it");
    }
    whole.is_some()
}

const ENTRIES: [&str; 6] = [
    "5 a;0 a/f one;2 l a/f;1 h a/f;0 ./a//f two",
    "2 l ..;0 m/outside changed;0 l file",
    "2 l /d;5 m;2 m/n ../../outside;1 h m/f",
    "0 f one;2 l ../outside;1 h f;0 l changed",
    "L ././@LongLink a/long;0 f one;K ././@LongLink ../outside;2 l f",
    "x pax 12 path=a/p\n;0 f one;g global 10 a=bcde\n;7 c two",
];

#[test]
fn fuzz_package_entries() {
    let words = &["0", "1", "2", "3", "5", "6", "S", "a", "f", "l", "m", "h", "..", "/", ".", ";", "outside", ".git"];
    Target { seeds: &ENTRIES.map(str::as_bytes), words, cases: 600 }.run(check_entries);
}

#[test]
fn fuzz_package_bytes() {
    let plain = [ENTRIES[0], "0 f one"].map(|text| archive_of(text, Path::new("")));
    let seeds: &[&[u8]] = &[&plain[0], &plain[1], &gzipped(&plain[1])];
    Target { seeds, words: &["\0", "0", "7", " ", "ustar"], cases: 300 }.run(check_bytes);
}
