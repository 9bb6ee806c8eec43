//! How an image says that it is to be run.

use std::{collections::BTreeMap, path::Path};

use capmesh_package::has_folder;
use serde::{Deserialize, de::IgnoredAny};

use crate::{OciError, registry::printable, working_dir};

/// Docker's, for an image that sets none.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MAX_VOLUMES: usize = 64;
/// What builds install into the user's home, and the variable that finds it while `HOME` is elsewhere.
const IN_HOME: [(&str, &str); 3] = [
    (".local", "PYTHONUSERBASE"),
    (".cache/ms-playwright", "PLAYWRIGHT_BROWSERS_PATH"),
    (".cache/puppeteer", "PUPPETEER_CACHE_DIR"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    /// The image's name with its digest, which pulls the same files again.
    pub pinned: String,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    /// Without `HOME`, since the sandbox has a writable one.
    pub env: BTreeMap<String, String>,
    /// An absolute path without links, of a folder that exists.
    pub working_dir: String,
    /// The folders of its `VOLUME` lines, where it expects to write.
    pub volumes: Vec<String>,
}

impl Image {
    /// The program and its arguments, as `docker run [--entrypoint PROGRAM] IMAGE [ARGS]` chooses them.
    pub fn command(&self, entrypoint: Option<&str>, args: &[String]) -> Result<(String, Vec<String>), OciError> {
        let start = match entrypoint {
            Some("") => Vec::new(),
            Some(program) => vec![program.to_owned()],
            None => self.entrypoint.clone(),
        };
        let rest = if args.is_empty() && entrypoint.is_none() { &self.cmd } else { args };
        let mut words = start.into_iter().chain(rest.iter().cloned());
        Ok((words.next().ok_or(OciError::NoCommand)?, words.collect()))
    }
}

/// Builders write `null` for whatever is unset.
#[derive(Deserialize)]
pub(crate) struct Config {
    os: String,
    architecture: String,
    config: Option<Run>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Run {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    working_dir: Option<String>,
    user: Option<String>,
    volumes: Option<BTreeMap<String, IgnoredAny>>,
}

impl Config {
    pub(crate) fn read(json: &[u8]) -> Result<Self, OciError> {
        let config: Self = serde_json::from_slice(json).map_err(|error| {
            OciError::Unusable(format!("its configuration is not a container's: {}", printable(&error.to_string())))
        })?;
        let (offered, wanted) = (printable(&format!("{}/{}", config.os, config.architecture)), this_platform());
        if offered == wanted { Ok(config) } else { Err(OciError::Platform { offered, wanted }) }
    }

    pub(crate) fn describe(self, pinned: String, root: &Path) -> Result<Image, OciError> {
        let Run { entrypoint, cmd, env, working_dir: dir, user, volumes } = self.config.unwrap_or_default();
        let volumes: Vec<_> = volumes.unwrap_or_default().into_keys().filter(|path| path.starts_with('/')).collect();
        if volumes.len() > MAX_VOLUMES {
            return Err(OciError::Unusable(format!("it is over the limit of {MAX_VOLUMES} volumes")));
        }
        let pairs = env.iter().flatten().filter_map(|pair| pair.split_once('='));
        let mut env: BTreeMap<_, _> = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        env.entry("PATH".into()).or_insert_with(|| PATH.into());
        let home = env.remove("HOME").unwrap_or_else(|| match user.unwrap_or_default().split(':').next() {
            None | Some("" | "0" | "root") => "/root".into(),
            Some(name) => format!("/home/{name}"),
        });
        for (folder, variable) in IN_HOME {
            let path = format!("{}/{folder}", home.trim_end_matches('/'));
            if !path.contains("..") && has_folder(root, Path::new(path.trim_start_matches('/'))) {
                env.entry(variable.into()).or_insert(path);
            }
        }
        // `ENTRYPOINT [""]` takes back a base image's.
        let entrypoint = entrypoint.filter(|words| words != &[""]).unwrap_or_default();
        let working_dir = working_dir(root, &dir.unwrap_or_default())?;
        Ok(Image { pinned, entrypoint, cmd: cmd.unwrap_or_default(), env, working_dir, volumes })
    }
}

/// In Go's names, which images use.
pub(crate) fn this_platform() -> String {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    format!("linux/{architecture}")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn image(run: Value, root: &Path) -> Image {
        let config = json!({"os": "linux", "architecture": &this_platform()[6..], "config": run});
        Config::read(config.to_string().as_bytes()).unwrap().describe(String::new(), root).unwrap()
    }

    #[test]
    fn the_command_is_chosen_as_docker_does() {
        let root = tempfile::tempdir().unwrap();
        let words = |run: &Value, entrypoint, args: &[&str]| {
            let args: Vec<_> = args.iter().map(ToString::to_string).collect();
            let (program, args) = image(run.clone(), root.path()).command(entrypoint, &args).ok()?;
            Some([vec![program], args].concat().join(" "))
        };
        let both = json!({"Entrypoint": ["a", "b"], "Cmd": ["c"]});
        assert_eq!(words(&both, None, &[]).unwrap(), "a b c");
        assert_eq!(words(&both, None, &["x"]).unwrap(), "a b x");
        assert_eq!(words(&both, Some("p"), &[]).unwrap(), "p");
        assert_eq!(words(&both, Some(""), &["x", "y"]).unwrap(), "x y");
        assert_eq!(words(&json!({"Entrypoint": [""], "Cmd": ["c"], "Env": null}), None, &[]).unwrap(), "c");
        assert_eq!(words(&Value::Null, None, &[]), None);
    }

    #[test]
    fn what_was_installed_in_the_image_s_home_is_found_from_another() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("home/app/.local")).unwrap();
        for run in [json!({"User": "app:app", "Env": ["A=b=c"]}), json!({"Env": ["HOME=/home/app", "A=b=c"]})] {
            let expected = json!({"A": "b=c", "PATH": PATH, "PYTHONUSERBASE": "/home/app/.local"});
            assert_eq!(json!(image(run, root.path()).env), expected);
        }
    }
}
