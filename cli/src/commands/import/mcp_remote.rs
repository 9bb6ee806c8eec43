//! `mcp-remote`, through which clients that speak only stdio reach a remote server. The mesh needs no such bridge.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};

use super::{command::Command, words::is_among};

const WITHOUT_EFFECT: &str = "--allow-http --debug --silent --enable-proxy";
const VALUE_WITHOUT_EFFECT: &str = "--transport --host --auth-timeout";
const VALUE_IGNORED: &str = "--resource --static-oauth-client-info --static-oauth-client-metadata";

/// Gives the URL and the headers.
pub fn read(command: &mut Command) -> anyhow::Result<(String, BTreeMap<String, String>)> {
    let (mut url, mut headers) = (None, BTreeMap::new());
    // mcp-remote fills in `${NAME}` from its own environment.
    let fill = |text: &str| {
        command.env.iter().fold(text.to_owned(), |text, (name, value)| text.replace(&format!("${{{name}}}"), value))
    };
    loop {
        match command.words.option() {
            Some(option) if option == "--header" => {
                let header = command.words.value(&option)?;
                let (name, value) = header.split_once(':').context("a --header is not `Name: value`")?;
                headers.insert(name.trim().to_owned(), fill(value.trim()));
            }
            Some(option) if is_among(&option, VALUE_WITHOUT_EFFECT) => drop(command.words.value(&option)?),
            Some(option) if is_among(&option, WITHOUT_EFFECT) => {}
            Some(option) if option == "--ignore-tool" => {
                command.words.value(&option)?;
                command.remarks.push("--ignore-tool is ignored; grant the other tools one by one".into());
            }
            Some(option) => {
                if is_among(&option, VALUE_IGNORED) {
                    command.words.value(&option)?;
                } else {
                    ensure!(url.is_some(), "{option} may have a value that is not the server's URL; put the URL first");
                }
                command.remarks.push(format!("{option} is ignored"));
            }
            // After the URL come a port for OAuth's callback, and the values of options that are ignored.
            None => match command.words.word() {
                Some(word) => url = url.or(Some(fill(&word))),
                None => break,
            },
        }
    }
    Ok((url.context("mcp-remote has no URL")?, headers))
}
