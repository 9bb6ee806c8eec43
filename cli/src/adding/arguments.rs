//! A server's arguments, of which some may end in a secret.

use anyhow::{Context, bail};

pub const SHELL: &str = "/bin/sh";

#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    pub text: String,
    /// The variable whose value follows the text.
    pub secret: Option<String>,
}

impl Argument {
    pub fn plain(text: String) -> Self {
        Self { text, secret: None }
    }
}

/// `("--key=", "value")`, and `("", word)` for a word without a name. `KEY=value` has a name too.
pub fn split_option(word: &str) -> (&str, &str) {
    let is_name = |name: &str| !name.is_empty() && super::package::is_made_of(name, "._-");
    // A connection string has several names, and base64 only ends in `=`.
    let is_one_value =
        |value: &str| word.starts_with('-') || !value.contains(';') && !value.trim_matches('=').is_empty();
    match word.split_once('=') {
        Some((name, value)) if is_name(name) && is_one_value(value) => word.split_at(name.len() + 1),
        _ => ("", word),
    }
}

/// The manifest's `command` and `args`. A secret reaches a child as a variable, so a shell puts it into its argument.
pub fn command_line<'a>(
    program: &str,
    args: &[Argument],
    mut variables: impl Iterator<Item = &'a String>,
) -> anyhow::Result<(String, Vec<String>)> {
    if args.iter().all(|arg| arg.secret.is_none()) {
        return Ok((program.into(), args.iter().map(|arg| arg.text.clone()).collect()));
    }
    if let Some(name) = variables.find(|name| !super::package::is_made_of(name, "_")) {
        bail!("a secret in an argument needs a shell, which would drop the variable {name}");
    }
    let quote = |text| shlex::try_quote(text).ok().context("an argument has a NUL character");
    let mut script = format!("exec {}", quote(program)?);
    for Argument { text, secret } in args {
        script += &match secret {
            None => format!(" {}", quote(text)?),
            Some(variable) if text.is_empty() => format!(" \"${variable}\""),
            Some(variable) => format!(" {}\"${variable}\"", quote(text)?),
        };
    }
    Ok((SHELL.into(), vec!["-c".into(), script]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shell_passes_on_texts_and_secrets_unchanged() {
        let odd = "a 'b' \"c\" $HOME `id` * \\ ü\n;";
        let mut args = Vec::from(["[%s]", odd, ""].map(|text| Argument::plain(text.into())));
        args.extend(["--key=", ""].map(|text| Argument { text: text.into(), secret: Some("KEY".into()) }));
        let (command, args) = command_line("printf", &args, [].iter()).unwrap();
        let output = std::process::Command::new(command).args(args).env("KEY", odd).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("[{odd}][][--key={odd}][{odd}]"));
    }
}
