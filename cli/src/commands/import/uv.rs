//! `uvx`, `uv tool run`, `pipx run` and `uv run`.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::{
    command::{Command, is_path},
    file,
    words::{Words, is_among},
};
use crate::adding::{Package, Registry, Server, placeholders::is_placeholder, requirements};

const WITHOUT_EFFECT: &str = "-q --quiet -v --verbose -n --no-cache --isolated --refresh --reinstall -U --upgrade \
    --native-tls --system-certs --no-progress --no-config --offline --frozen --locked --no-sync --no-dev \
    --active --exact --no-editable --no-env-file --compile-bytecode --managed-python --no-managed-python \
    --no-python-downloads --no-default-groups -s --script";
const VALUE_WITHOUT_EFFECT: &str = "--color --cache-dir --link-mode --python-preference --refresh-package \
    --reinstall-package -P --upgrade-package --index-strategy";
const INDEXES: &str = "-i --index --index-url --default-index --extra-index-url";

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    /// Runs a package's program.
    Tool,
    /// Runs a command in a project.
    Run,
}

#[derive(Default)]
struct Options {
    from: Option<String>,
    with: Vec<String>,
    extras: Vec<String>,
    project: Option<PathBuf>,
    has_editable: bool,
    no_project: bool,
    is_module: bool,
    python: Option<String>,
}

pub fn read(command: &mut Command, verb: Option<Verb>) -> anyhow::Result<Server> {
    let mut options = Options::default();
    options.read(command)?;
    let verb = match verb {
        Some(verb) => verb,
        None => {
            let verb = if command.words.take("tool") { Verb::Tool } else { Verb::Run };
            ensure!(command.words.take("run"), "of uv's commands, only `run` and `tool run` start a server");
            options.read(command)?;
            verb
        }
    };
    ensure!(
        verb == Verb::Run || !options.has_editable,
        "--with-editable can name only the project of `uv run`; to run that folder, give it to --from"
    );
    let first = command.words.word().context("it names nothing to run")?;
    ensure!(
        first != "tool" || !command.words.take("run"),
        "`uvx tool run` would install a package named `tool`; write `uv`"
    );
    let first = first.trim_end_matches(".exe").to_owned();
    let (mut package, bin) = match (verb, &options.from) {
        (Verb::Tool, Some(from)) => (package(command, from)?, Some(first)),
        (Verb::Tool, None) => (package(command, &first)?, None),
        (Verb::Run, _) => run(command, &mut options, first)?,
    };
    package.with = options.with;
    let runtime = options.python.and_then(|wanted| python(command, &wanted));
    Ok(Server::Package { package, bin, runtime })
}

impl Options {
    fn read(&mut self, command: &mut Command) -> anyhow::Result<()> {
        while let Some(option) = command.words.option() {
            let mut value = || command.words.value(&option);
            match option.as_str() {
                "--from" | "--spec" => self.from = Some(value()?),
                "-w" | "--with" => self.add(&option, &value()?)?,
                "--with-requirements" => {
                    let path = value()?;
                    let text = file::read_text(&command.path(&option, &path)?)?;
                    // A `#` within a word belongs to a URL.
                    let lines = text.lines().map(|line| line.split(" #").next().unwrap_or_default().trim());
                    lines
                        .filter(|line| !line.is_empty() && !line.starts_with('#'))
                        .try_for_each(|line| self.add(&option, line))?;
                }
                "--directory" => {
                    let path = value()?;
                    command.folder = Some(command.path(&option, &path)?);
                    self.project = self.project.take().or(command.folder.clone());
                }
                "--project" | "--with-editable" => {
                    self.has_editable |= option == "--with-editable";
                    let path = value()?;
                    self.project = Some(command.path(&option, &path)?);
                }
                "--env-file" => {
                    let path = value()?;
                    command.read_dotenv(&option, &path)?;
                }
                "--extra" => self.extras.push(value()?),
                "--all-extras" => self.extras.push("*".into()),
                "-p" | "--python" => self.python = Some(value()?),
                "-m" | "--module" => self.is_module = true,
                "--no-project" => self.no_project = true,
                "--prerelease" => {
                    value()?;
                    command.remarks.push("--prerelease is ignored; pin a pre-release by its version".into());
                }
                _ if is_among(&option, INDEXES) => ensure!(
                    value()?.trim_end_matches('/') == "https://pypi.org/simple",
                    "it comes from another index; remove {option}, and name that one in PIP_INDEX_URL"
                ),
                _ if is_among(&option, VALUE_WITHOUT_EFFECT) => drop(value()?),
                _ if is_among(&option, WITHOUT_EFFECT) => {}
                _ => bail!("the option {option} has no counterpart; use `capmesh add`"),
            }
        }
        Ok(())
    }

    fn add(&mut self, option: &str, text: &str) -> anyhow::Result<()> {
        let found = requirements(Some(Registry::Pypi), text);
        self.with.extend(found.with_context(|| {
            format!("{option} can name only packages of the index, and Git repositories that need no login")
        })?);
        Ok(())
    }
}

fn package(command: &Command, text: &str) -> anyhow::Result<Package> {
    if is_path(text) {
        let path = command.path("its package", text)?;
        ensure!(is_project(&path), "{} has no pyproject.toml", path.display());
        return Ok(Package::at_path(Registry::Pypi, &path));
    }
    let found = Package::pypi(text).context("its package is neither a name on the index nor a Git repository")?;
    ensure!(!text.contains("${") && !is_placeholder(&found.name), "its package is a placeholder; write the real one");
    Ok(found)
}

/// `uv run` of a project's program, of a script, or of a program that `--with` brings.
fn run(command: &mut Command, options: &mut Options, first: String) -> anyhow::Result<(Package, Option<String>)> {
    let mut args = command.words.rest();
    let bin = if options.is_module || first.ends_with(".py") {
        args.splice(..0, options.is_module.then(|| "-m".into()).into_iter().chain([first]));
        "python".into()
    } else {
        first
    };
    // As in `python server.py`, and `fastmcp run server.py:app`.
    let script = args.iter().position(|arg| arg.ends_with(".py") || arg.contains(".py:"));
    let script = script.map(|at| (at, args[at].split_at(args[at].rfind(".py").unwrap_or_default() + 3)));
    let script =
        script.map(|(at, (file, object))| anyhow::Ok((at, command.path("its script", file)?, object.to_owned())));
    let script = script.transpose()?;
    let has_script = script.is_some();

    // A folder that an option names is taken even without a project, for the modules beside a script.
    let named = options.project.as_deref().map(|dir| {
        dir.ancestors().find(|above| above.join("pyproject.toml").is_file()).filter(|_| !is_project(dir)).unwrap_or(dir)
    });
    let here =
        named.filter(|dir| has_script || is_project(dir)).or(command.folder.as_deref().filter(|dir| is_project(dir)));
    let here = here.filter(|_| !options.no_project).map(Path::to_owned);
    let source = match &script {
        Some((_, file, _)) => {
            let around = here.filter(|dir| file.starts_with(dir));
            let beside = file.parent().filter(|dir| is_project(dir)).map(Path::to_owned);
            Some(around.or(beside).unwrap_or(file.clone()))
        }
        None => here,
    };
    if let Some(((at, file, object), source)) = script.zip(source.as_ref()) {
        let folder = if *source == file { file.parent().unwrap_or(source) } else { source };
        args[at] = format!("{}{object}", file.strip_prefix(folder)?.display());
    }
    command.words = Words::new(args);

    let names_program =
        |text: &String| Package::pypi(text).is_some_and(|it| it.name.replace('_', "-") == bin.replace('_', "-"));
    let brought = options.with.iter().position(names_program);
    let package = match source.filter(|_| has_script || brought.is_none()) {
        Some(source) => {
            let what =
                if source.is_file() { "without the files beside it" } else { "without hidden files such as .env" };
            command.remarks.push(format!("it runs a copy of {}, {what}", source.display()));
            let mut package = Package::at_path(Registry::Pypi, &source);
            if !options.extras.is_empty() {
                package.wanted =
                    Package::pypi(&format!("x[{}]", options.extras.join(","))).context("--extra is no name")?.wanted;
            }
            package
        }
        None if options.with.is_empty() => bail!("`uv run` has no project here; give its folder with --directory"),
        None => package(command, &options.with.remove(brought.unwrap_or(0)))?,
    };
    Ok((package, Some(bin)))
}

fn is_project(dir: &Path) -> bool {
    ["pyproject.toml", "setup.py", "requirements.txt"].iter().any(|name| dir.join(name).is_file())
}

/// uv would download the version; here it has to be installed.
fn python(command: &mut Command, wanted: &str) -> Option<PathBuf> {
    let numbers = wanted.trim_start_matches(|c: char| !c.is_ascii_digit()).split('.').take(2);
    let version: Vec<_> =
        numbers.map_while(|number| number.parse::<u8>().ok()).map(|number| number.to_string()).collect();
    let name = format!("python{}", version.join("."));
    let found =
        ["/usr/local/bin", "/usr/bin"].map(|dir| Path::new(dir).join(&name)).into_iter().find(|it| it.is_file());
    if found.is_none() {
        command.remarks.push(format!("this machine has no {name}, so it gets the system's python3"));
    }
    found
}
