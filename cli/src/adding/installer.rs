//! Runs a package manager in a sandbox. It gets the network and the user's way to the registry, and nothing else.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use capmesh_supervisor::{Confined, run_confined};
use serde_json::Value;

use super::package::{Package, Registry, is_made_of, is_name};

/// Where the sandbox looks for programs.
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const TIME_LIMIT: Duration = Duration::from_secs(20 * 60);
const MAX_DESCRIPTION_BYTES: u64 = 4 << 20;
const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
const CERTIFICATE_VARIABLES: [&str; 4] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
/// In the package's folder while the installer runs.
const CERTIFICATES: &str = ".certificates";

/// What an installed package needs in order to run.
pub struct Installed {
    pub version: String,
    pub command: String,
    pub env: BTreeMap<String, String>,
    pub mounts: Vec<PathBuf>,
}

/// `for_tenant` rules out an interpreter that would have to be mounted.
pub async fn install(
    package: &Package,
    bin: Option<&str>,
    runtime: Option<&Path>,
    folder: &Path,
    for_tenant: bool,
) -> anyhow::Result<Installed> {
    let runtime = match package.registry {
        Registry::Npm => Runtime::find(runtime, "node", ["-p", "process.execPath"])?,
        Registry::Pypi => Runtime::find(runtime, "python3", ["-Ic", "import sys; print(sys._base_executable)"])?,
    };
    ensure!(
        !for_tenant || runtime.prefix.is_none(),
        "a tenant's own capability can use only an interpreter under /usr, and this one is {}",
        runtime.program.display()
    );
    let mut installer = Installer::new(folder, runtime)?;
    let (description, programs) = match package.registry {
        Registry::Npm => super::npm::install(package, &mut installer).await?,
        Registry::Pypi => super::pypi::install(package, &mut installer).await?,
    };
    let _ = fs::remove_dir_all(folder.join(CERTIFICATES));

    let description = read_description(folder, &description).context("cannot read what was installed")?;
    let version = description["version"].as_str().filter(|version| is_made_of(version, ".-+!_"));
    Ok(Installed {
        version: version.context("the package states no version")?.into(),
        command: format!("{programs}/{}", program(package, &description["bin"], bin)?),
        env: installer.runtime.path_variable().into_iter().collect(),
        mounts: installer.runtime.prefix.into_iter().collect(),
    })
}

pub struct Runtime {
    pub program: PathBuf,
    /// Its installation, where that is outside /usr.
    prefix: Option<PathBuf>,
}

impl Runtime {
    /// The interpreter is asked where it is, because version managers put shims on PATH.
    fn find(given: Option<&Path>, name: &str, ask_path: [&str; 2]) -> anyhow::Result<Self> {
        let system = || env::split_paths(SYSTEM_PATH).map(|dir| dir.join(name)).find(|path| path.is_file());
        let chosen = given.map(Path::to_owned).or_else(system).unwrap_or_else(|| name.into());
        let answer = ask(Command::new(&chosen).args(ask_path))
            .with_context(|| format!("cannot run {}: install it, or give --runtime", chosen.display()))?;
        let program = Path::new(answer.trim()).canonicalize().context("the interpreter does not know its own path")?;
        let prefix = program.ancestors().nth(2).filter(|_| !program.starts_with("/usr")).map(Path::to_owned);
        // The whole prefix is shown to the server.
        let private = env::home_dir().unwrap_or_default().join(".local");
        if let Some(prefix) = prefix.as_ref().filter(|prefix| private.starts_with(prefix)) {
            bail!("{name} is installed in {}, which holds your own files: give another --runtime", prefix.display());
        }
        Ok(Self { program, prefix })
    }

    pub fn path_variable(&self) -> Option<(String, String)> {
        let dir = self.program.parent()?.display().to_string();
        (!SYSTEM_PATH.split(':').any(|usual| usual == dir)).then(|| ("PATH".into(), format!("{dir}:{SYSTEM_PATH}")))
    }
}

/// What one of the user's own programs prints, outside the sandbox.
pub fn ask(command: &mut Command) -> anyhow::Result<String> {
    let output = command.stdin(Stdio::null()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}

pub struct Installer {
    folder: PathBuf,
    pub runtime: Runtime,
    pub env: BTreeMap<String, String>,
    pub mounts: Vec<PathBuf>,
}

impl Installer {
    fn new(folder: &Path, runtime: Runtime) -> anyhow::Result<Self> {
        fs::create_dir_all(folder.join(CERTIFICATES))?;
        let given = |name: String| env::var(&name).ok().filter(|value| !value.is_empty()).map(|value| (name, value));
        let proxies = PROXY_VARIABLES.into_iter().flat_map(|name| [name.into(), name.to_lowercase()]).filter_map(given);
        let mut installer = Self {
            folder: folder.into(),
            env: proxies.chain(runtime.path_variable()).collect(),
            mounts: runtime.prefix.iter().cloned().collect(),
            runtime,
        };
        for (name, path) in CERTIFICATE_VARIABLES.map(String::from).into_iter().filter_map(given) {
            installer.certificates(&name, &path)?;
        }
        Ok(installer)
    }

    /// Points a variable at a copy of a file of certificates, since the sandbox's user may not read the original.
    pub fn certificates(&mut self, variable: &str, path: &str) -> anyhow::Result<()> {
        if Path::new(path).is_file() {
            let copy = fs::read(path).and_then(|pem| fs::write(self.folder.join(CERTIFICATES).join(variable), pem));
            copy.with_context(|| format!("cannot copy the certificates in {path}"))?;
            self.env.insert(variable.into(), format!("/plugin/{CERTIFICATES}/{variable}"));
        }
        Ok(())
    }

    /// The folder is at /plugin, where the server will find it too, so the paths that installers write stay true.
    pub async fn run(&self, command: &[&str]) -> anyhow::Result<()> {
        let status = run_confined(Confined {
            command: command.iter().map(ToString::to_string).collect(),
            env: self.env.clone(),
            folder: self.folder.clone(),
            mounts: self.mounts.clone(),
            timeout: TIME_LIMIT,
        })
        .await?;
        ensure!(status.success(), "the installer failed ({status}); its output is above");
        Ok(())
    }
}

/// Install scripts have written to the folder, so a link in it may point anywhere.
fn read_description(folder: &Path, name: &str) -> anyhow::Result<Value> {
    let path = folder.join(name).canonicalize()?;
    ensure!(path.starts_with(folder.canonicalize()?) && path.is_file(), "{name} is not a file of the package");
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_DESCRIPTION_BYTES).read_to_end(&mut bytes)?;
    Ok(serde_json::from_slice(&bytes)?)
}

/// Chooses from `programs`, which has the form of `bin` in package.json.
fn program(package: &Package, programs: &Value, wanted: Option<&str>) -> anyhow::Result<String> {
    let own = package.unscoped_name();
    let named: Vec<_> = match programs {
        Value::Object(programs) => programs.iter().map(|(name, target)| (name.as_str(), target)).collect(),
        Value::String(_) => vec![(own, programs)],
        _ => Vec::new(),
    };
    let names: Vec<_> = named.iter().map(|(name, _)| *name).filter(|name| is_name(name)).collect();
    ensure!(!names.is_empty(), "{} has no program to run: it is a library, not a server", package.name);
    let all_alike = named.windows(2).all(|pair| pair[0].1 == pair[1].1);
    let like_package = names.iter().copied().find(|name| name.replace('_', "-") == own.replace('_', "-"));
    let chosen = wanted.or(like_package).or(all_alike.then_some(names[0])).filter(|name| names.contains(name));
    chosen
        .map(Into::into)
        .with_context(|| format!("give --bin with one of the package's programs: {}", names.join(", ")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_program_is_chosen_only_where_there_is_no_doubt() {
        let package = Package::npm("@scope/tool").unwrap();
        let chosen = |programs, wanted| program(&package, &programs, wanted).map_err(|error| error.to_string());
        assert_eq!(chosen(json!("a.js"), None).unwrap(), "tool");
        assert_eq!(chosen(json!({"x": "a.js", "y": "a.js"}), None).unwrap(), "x");
        assert_eq!(chosen(json!({"x": "a.js", "tool": "b.js"}), None).unwrap(), "tool");
        assert_eq!(chosen(json!({"x": "a.js", "y": "b.js"}), Some("y")).unwrap(), "y");
        assert!(chosen(json!({"x": "a.js", "y": "b.js"}), None).unwrap_err().ends_with("programs: x, y"));
        assert!(chosen(json!({"../x": "a.js"}), None).unwrap_err().contains("no program"));
    }
}
