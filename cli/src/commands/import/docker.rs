//! `docker run`, and the same command of Podman and nerdctl.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, bail, ensure};

use super::{
    command::{Command, at_home, is_path},
    file,
    words::{Words, is_among},
};
use crate::adding::{Container, Server, Volume, placeholders::is_placeholder, tokens::is_secret_name};

/// The sandbox does these anyway, or they concern only an engine.
const WITHOUT_EFFECT: &str = "-i --interactive -t --tty --rm --init -q --quiet --read-only --no-healthcheck \
    --sig-proxy --disable-content-trust --replace -P --publish-all";
const VALUE_WITHOUT_EFFECT: &str = "--name --pull -l --label -a --attach --log-driver --log-opt --log-level --restart \
    --stop-timeout --stop-signal --cap-drop --security-opt --platform -u --user --userns --group-add --context \
    --cidfile --detach-keys";
/// The server may miss these, but can start without them.
const VALUE_IGNORED: &str = "-p --publish --expose --network --net --add-host --dns -h --hostname -m --memory \
    --memory-swap --cpus --pids-limit --shm-size --ulimit --tmpfs --ipc --cap-add --memory-reservation --cpu-shares \
    --cpuset-cpus --dns-search --dns-option --network-alias";
/// The sandbox has its own of each.
const OWN_PATHS: [&str; 3] = ["/tmp", "/proc", "/dev"];

pub fn read(command: &mut Command) -> anyhow::Result<Server> {
    let (mut entrypoint, mut workdir, mut volumes) = (None, None, Vec::new());
    let (mut from_files, mut from_options, mut is_run) = (Vec::new(), Vec::new(), false);
    loop {
        let Some(option) = command.words.option() else {
            if is_run {
                break;
            }
            command.words.take("container");
            is_run = command.words.take("run");
            ensure!(is_run, "of Docker's commands, only `run` can be imported, since there is no engine here");
            continue;
        };
        let mut value = || command.words.value(&option);
        match option.as_str() {
            "-e" | "--env" => from_options.push(value()?),
            "--env-file" => {
                let path = value()?;
                let text = file::read_text(&command.path(&option, &path)?)?;
                let lines = text.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#'));
                from_files.extend(lines.map(String::from));
            }
            "--entrypoint" => entrypoint = Some(value()?),
            "-w" | "--workdir" => workdir = Some(value()?),
            "-v" | "--volume" | "--mount" => {
                let text = value()?;
                volumes.extend(volume(command, &option, &text)?);
            }
            _ if is_among(&option, VALUE_IGNORED) => {
                value()?;
                command.remarks.push(format!("{option} is ignored"));
            }
            _ if is_among(&option, VALUE_WITHOUT_EFFECT) => drop(value()?),
            _ if is_among(&option, WITHOUT_EFFECT) => {}
            _ => bail!("the option {option} has no counterpart in the sandbox"),
        }
    }
    let image = command.words.word().context("it names no image")?;
    ensure!(!is_placeholder(&image), "its image is a placeholder; write the real one");
    // After an option that has lost its value, this word could be a token, which the parser's error would quote.
    let image = image.parse().ok().context("what stands in the place of its image is no image's name")?;
    ensure!(
        volumes.iter().filter(|volume| volume.source.is_none()).count() <= 1,
        "it has several named volumes, and the sandbox has one /state"
    );
    command.env = variables(command, from_files.into_iter().chain(from_options))?;
    command.words = Words::new(command.words.rest().iter().map(|word| without_engine(word)));
    Ok(Server::Container(Container { image, entrypoint, workdir, volumes }))
}

/// A container gets only the variables that the command names. `-e NAME` takes the value from the entry's `env`.
fn variables(command: &mut Command, given: impl Iterator<Item = String>) -> anyhow::Result<BTreeMap<String, String>> {
    let (mut env, mut unused) = (BTreeMap::new(), command.env.clone());
    for pair in given {
        let (name, value) = pair.split_once('=').map_or((&*pair, None), |(name, value)| (name, Some(value)));
        ensure!(!name.is_empty() && !name.contains(char::is_whitespace), "one of its variables is not NAME=VALUE");
        let referred = value.and_then(|value| Some(value.strip_prefix('$')?.trim_matches(['{', '}'])));
        let outer = referred.unwrap_or(name);
        let outer = command
            .env
            .get(outer)
            .filter(|_| value.is_none() || referred.is_some())
            .inspect(|_| drop(unused.remove(outer)));
        match outer.map(String::as_str).or(value).or(is_secret_name(name).then_some("")) {
            Some(value) => drop(env.insert(name.to_owned(), without_engine(value))),
            None => command.remarks.push(format!("{name} has no value, and is left out")),
        }
    }
    command.remarks.extend(unused.keys().map(|name| format!("{name} is left out, since no -e passes it on")));
    Ok(env)
}

/// The engines' names for their own machine.
fn without_engine(text: &str) -> String {
    text.replace("host.docker.internal", "localhost").replace("host.containers.internal", "localhost")
}

fn volume(command: &mut Command, option: &str, text: &str) -> anyhow::Result<Option<Volume>> {
    ensure!(
        text.starts_with(['.', '~']) || !matches!(text.get(1..3), Some(":\\" | ":/")),
        "{option} has a path on Windows; write one of this machine, and give --mount"
    );
    let fields: Vec<_> = text.split(if option == "--mount" { ',' } else { ':' }).collect();
    let field =
        |names: &[&str]| fields.iter().filter_map(|it| it.split_once('=')).find(|(name, _)| names.contains(name));
    let field = |names| field(names).map_or("", |(_, value)| value);
    let (source, target) = match fields[..] {
        _ if option == "--mount" => (field(&["src", "source"]), field(&["dst", "destination", "target"])),
        [source, target, ..] => (source, target),
        _ => ("", text),
    };
    let is_bind = is_path(source) || source.contains('/') || field(&["type"]) == "bind";
    let source = is_bind.then(|| command.folder.clone().unwrap_or_default().join(at_home(source)));
    ensure!(
        source.as_ref().is_some_and(|source| source.exists()) || !is_placeholder(text),
        "{option} has a placeholder for a path; write the real one, and give --mount"
    );
    let target = PathBuf::from(target);
    let is_plain = |path: &Path| path.is_absolute() && path.components().all(|part| part != Component::ParentDir);
    ensure!(is_plain(&target) && target.parent().is_some(), "{option} has no absolute path in the container");
    ensure!(source.as_deref().is_none_or(is_plain), "{option} has a path with `..`; write it out");
    let is_own = OWN_PATHS.iter().any(|own| target.starts_with(own)) && source.as_ref() != Some(&target);
    if field(&["type"]) == "tmpfs" || is_own && source.is_none() {
        command.remarks.push(format!("the volume at {} is ignored; the sandbox has its own /tmp", target.display()));
        return Ok(None);
    }
    ensure!(!is_own, "{option} cannot put anything at {}, which is the sandbox's own", target.display());
    if source.is_some() && !text.split([':', ',']).any(|flag| ["ro", "readonly", "readonly=true"].contains(&flag)) {
        command.remarks.push(format!("{} is read-only", target.display()));
    }
    Ok(Some(Volume { source: source.map(|source| source.components().collect()), target }))
}
