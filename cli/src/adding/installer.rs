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
use capmesh_supervisor::{Confined, Workshop, run_confined};
use serde_json::Value;

use super::{
    arguments::Argument,
    local,
    package::{Origin, Package, Registry, is_made_of, is_name},
    recipe::Installed,
};

/// Where the sandbox looks for programs.
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
pub const TIME_LIMIT: Duration = Duration::from_secs(20 * 60);
const MAX_DESCRIPTION_BYTES: u64 = 4 << 20;
const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
const CERTIFICATE_VARIABLES: [&str; 4] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];
/// In the package's folder while the installer runs.
const CERTIFICATES: &str = ".certificates";
/// Where the sandbox has a clone, or the copy of a local project.
pub const SOURCE: &str = "/plugin/source";

/// Where an installer runs, and for whom. A tenant's capability cannot have an interpreter mounted.
#[derive(Clone, Copy)]
pub enum Site<'a> {
    /// On the user's machine, for the operator's directory.
    Operator,
    /// On the user's machine, for a tenant.
    Tenant,
    /// On a supervisor, for a tenant, who must learn nothing of that machine's own settings.
    Supervisor(&'a Workshop),
}

pub async fn install(
    package: &Package,
    bin: Option<&str>,
    runtime: Option<&Path>,
    args: Vec<Argument>,
    folder: &Path,
    site: Site<'_>,
) -> anyhow::Result<Installed> {
    fs::create_dir_all(folder)?;
    let (source, mut commit) = (folder.join("source"), None);
    match &package.origin {
        Origin::Index => {}
        Origin::Git(repository) => commit = Some(repository.clone_into(&source).await?),
        Origin::Path(path) => local::copy(path, &source)?,
    }
    let project = package.project();
    let registry = package.registry.map_or_else(|| registry_of(&folder.join(project.as_deref().unwrap_or("."))), Ok)?;
    let runtime = match registry {
        Registry::Npm => Runtime::find(runtime, "node", ["-p", "process.execPath"])?,
        Registry::Pypi => Runtime::find(runtime, "python3", ["-Ic", "import sys; print(sys._base_executable)"])?,
    };
    ensure!(
        matches!(site, Site::Operator) || runtime.prefix.is_none(),
        "a tenant's own capability can use only an interpreter under /usr, and this one is {}",
        runtime.program.display()
    );
    let mut installer = Installer::new(folder, runtime, site)?;
    // In the sandbox, so that a repository cannot name another that only the user's login opens.
    if commit.is_some() && source.join(".gitmodules").exists() {
        installer.run(&["git", "-C", SOURCE, "submodule", "update", "--init", "--recursive"]).await?;
    }
    let (description, programs) = match registry {
        Registry::Npm => super::npm::install(package, &mut installer).await?,
        Registry::Pypi => super::pypi::install(package, &args, &mut installer).await?,
    };
    let _ = fs::remove_dir_all(folder.join(CERTIFICATES));
    // A local project is run where it lies.
    let runs_source = registry == Registry::Pypi && matches!(package.origin, Origin::Path(_));
    if project.is_some() && !runs_source {
        fs::remove_dir_all(&source).context("cannot remove the sources")?;
    }

    let description = installer.read_json(&description).context("cannot read what was installed")?;
    let version = description["version"].as_str().filter(|version| is_made_of(version, ".-+!_"));
    let version = commit.as_deref().or(version).or(project.as_ref().map(|_| ""));
    // The program may be a dependency's, such as `mcp` or `python`.
    let dir = installer.inside(programs);
    let is_installed =
        |name: &&str| is_name(name) && dir.as_ref().is_some_and(|dir| dir.join(name).symlink_metadata().is_ok());
    let program = bin.filter(is_installed).map_or_else(|| program(package, &description, bin), |bin| Ok(bin.into()))?;
    Ok(Installed {
        pinned: Package { registry: Some(registry), ..package.clone() }
            .pinned(version.context("the package states no version")?),
        command: format!("/plugin/{programs}/{program}"),
        args,
        env: installer.runtime.path_variable().into_iter().collect(),
        mounts: installer.runtime.prefix.into_iter().collect(),
        cwd: runs_source.then(|| SOURCE.into()),
    })
}

fn registry_of(project: &Path) -> anyhow::Result<Registry> {
    let has = |name: &str| project.join(name).is_file();
    match (has("package.json"), has("pyproject.toml") || has("setup.py")) {
        (true, false) => Ok(Registry::Npm),
        (false, true) => Ok(Registry::Pypi),
        (true, true) => bail!("it has both a package.json and a Python project: write npm: or pypi: before its URL"),
        (false, false) => {
            bail!("it has no package.json, pyproject.toml or setup.py: name the server's folder with #subdirectory=DIR")
        }
    }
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

pub struct Installer<'a> {
    pub site: Site<'a>,
    pub folder: PathBuf,
    pub runtime: Runtime,
    pub env: BTreeMap<String, String>,
    pub mounts: Vec<PathBuf>,
}

impl<'a> Installer<'a> {
    fn new(folder: &Path, runtime: Runtime, site: Site<'a>) -> anyhow::Result<Self> {
        fs::create_dir_all(folder.join(CERTIFICATES))?;
        let given = |name: String| env::var(&name).ok().filter(|value| !value.is_empty()).map(|value| (name, value));
        let proxies = PROXY_VARIABLES.into_iter().flat_map(|name| [name.into(), name.to_lowercase()]).filter_map(given);
        let proxies = proxies.filter(|_| !matches!(site, Site::Supervisor(_)));
        let mut installer = Self {
            site,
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
        let confined = Confined {
            command: command.iter().map(ToString::to_string).collect(),
            env: self.env.clone(),
            folder: self.folder.clone(),
            mounts: self.mounts.clone(),
            timeout: TIME_LIMIT,
        };
        if let Site::Supervisor(workshop) = self.site {
            return workshop.run(confined).await;
        }
        let status = run_confined(confined).await?;
        ensure!(status.success(), "the installer failed ({status}); its output is above");
        Ok(())
    }

    /// Other people's code has written to the folder, so a link in it may point anywhere. No answer may tell what is there.
    fn inside(&self, name: &str) -> Option<PathBuf> {
        let folder = self.folder.canonicalize().ok()?;
        folder.join(name).canonicalize().ok().filter(|path| path.starts_with(&folder))
    }

    pub fn read_json(&self, name: &str) -> anyhow::Result<Value> {
        let path = self.inside(name).filter(|path| path.is_file());
        let path = path.with_context(|| format!("{name} is not a file of the package"))?;
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_DESCRIPTION_BYTES).read_to_end(&mut bytes)?;
        Ok(serde_json::from_slice(&bytes)?)
    }
}

/// Chooses from a description in the form of package.json.
fn program(package: &Package, description: &Value, wanted: Option<&str>) -> anyhow::Result<String> {
    let own = description["name"].as_str().and_then(|name| name.rsplit('/').next()).unwrap_or(package.unscoped_name());
    let programs = &description["bin"];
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
    fn a_link_out_of_the_package_does_not_tell_whether_its_target_exists() {
        let dir = tempfile::tempdir().unwrap();
        let (folder, target) = (dir.path().join("package"), dir.path().join("private.json"));
        let runtime = Runtime { program: "/usr/bin/node".into(), prefix: None };
        let installer = Installer::new(&folder, runtime, Site::Tenant).unwrap();
        std::os::unix::fs::symlink(&target, folder.join("package.json")).unwrap();
        let absent = installer.read_json("package.json").unwrap_err().to_string();
        fs::write(&target, "{}").unwrap();
        assert_eq!(installer.read_json("package.json").unwrap_err().to_string(), absent);
    }

    #[test]
    fn the_program_is_chosen_only_where_there_is_no_doubt() {
        let package = Package::npm("@scope/tool").unwrap();
        let chosen = |programs: Value, wanted| {
            program(&package, &json!({"bin": programs}), wanted).map_err(|error| error.to_string())
        };
        assert_eq!(chosen(json!("a.js"), None).unwrap(), "tool");
        assert_eq!(chosen(json!({"x": "a.js", "y": "a.js"}), None).unwrap(), "x");
        assert_eq!(chosen(json!({"x": "a.js", "tool": "b.js"}), None).unwrap(), "tool");
        assert_eq!(chosen(json!({"x": "a.js", "y": "b.js"}), Some("y")).unwrap(), "y");
        assert!(chosen(json!({"x": "a.js", "y": "b.js"}), None).unwrap_err().ends_with("programs: x, y"));
        assert!(chosen(json!({"../x": "a.js"}), None).unwrap_err().contains("no program"));
    }
}
