//! A command's own folder: the files that it is given, and those that it has written. Everything here blocks.

use std::{
    collections::HashMap,
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use super::{NotRun, is_unprintable};
use crate::files::tree::Tree;

const MAX_LISTED: usize = 100;
/// Of all listed files together.
const MAX_TEXT_BYTES: u64 = 256 << 10;
/// More than the coarsest clock of a file system, so that a write always changes a file's time.
const AGE: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
pub struct Given {
    pub path: PathBuf,
    base64: String,
    #[serde(default)]
    executable: bool,
}

/// When each given file was modified.
pub type Times = HashMap<PathBuf, SystemTime>;

#[derive(Default, Serialize)]
pub struct Output {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    written: Vec<Written>,
    /// Why `written` is not all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    unlisted: Option<String>,
}

#[derive(Serialize)]
struct Written {
    path: String,
    size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
}

/// Modes are set by hand, since the sandbox may run as another user whatever the umask is.
pub fn write(root: &Path, files: Vec<Given>) -> Result<Times, NotRun> {
    let set_mode = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode));
    set_mode(root, 0o755).map_err(|error| NotRun::Failed(error.into()))?;
    let mut times = Times::new();
    for Given { path, base64, executable } in files {
        let invalid = |why: &str| NotRun::Invalid(format!("the file `{}` {why}", path.display()));
        let bytes = BASE64_STANDARD.decode(base64).map_err(|_| invalid("is not base64"))?;
        let place = root.join(&path);
        let written = (|| {
            fs::create_dir_all(place.parent().unwrap_or(root))?;
            place.ancestors().skip(1).take_while(|dir| *dir != root).try_for_each(|dir| set_mode(dir, 0o755))?;
            let mut file = File::create_new(&place)?;
            file.write_all(&bytes)?;
            set_mode(&place, if executable { 0o755 } else { 0o644 })?;
            file.set_modified(SystemTime::now() - AGE)?;
            file.metadata()?.modified()
        })();
        let time = written.map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists | io::ErrorKind::NotADirectory => invalid("has the place of another"),
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidFilename => invalid("has a name that cannot be used"),
            _ => NotRun::Failed(error.into()),
        })?;
        times.insert(path, time);
    }
    Ok(times)
}

/// The regular files that are new or changed. No link is followed.
pub fn output(root: &Path, given: &Times) -> Output {
    let mut written = Vec::new();
    let unlisted = list(root, given, &mut written).err().map(|error| error.to_string());
    Output { written, unlisted }
}

fn list(root: &Path, given: &Times, written: &mut Vec<Written>) -> io::Result<()> {
    let (tree, mut room) = (Tree::open(root)?, MAX_TEXT_BYTES);
    let mut paths = Vec::from_iter(tree.walk()?.into_iter().filter(|(_, found)| found.is_ok()).map(|(path, _)| path));
    paths.sort();
    for path in paths {
        let file = tree.read(&path)?;
        let about = file.metadata()?;
        if given.get(Path::new(&path)) == Some(&about.modified()?) {
            continue;
        }
        if written.len() == MAX_LISTED {
            return Err(io::Error::other(format!("it wrote over {MAX_LISTED} files")));
        }
        let text = (about.len() <= room).then(|| io::read_to_string(file.take(room)).ok()).flatten();
        let text = text.filter(|text| !text.contains(is_unprintable));
        room -= text.as_ref().map_or(0, |text| text.len() as u64);
        written.push(Written { path, size: about.len(), text });
    }
    Ok(())
}
