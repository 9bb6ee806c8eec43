//! `ask_visitor`: puts a question with fixed answers to the visitor, and ends the turn.

use capmesh_sdk::{Call, Card, Error, Result, Server, Tool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const MANIFEST: &str = include_str!("../manifest.yaml");

pub fn server() -> Server {
    let description = "Ask the visitor one question that they answer by picking. This ends your turn; their answer is \
                       the next message.";
    let tool = Tool::new("ask_visitor", description, ask)
        .read_only()
        .open_world(false)
        .return_directly()
        .card(Card::from_script("ui://ask-visitor/question.html", include_str!("question.js")));
    Server::new("ask_visitor", env!("CARGO_PKG_VERSION"))
        .instructions("When you need the visitor to choose among a few answers, call ask_visitor instead of guessing.")
        .tool(tool)
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Question {
    #[schemars(length(min = 1, max = 1000))]
    question: String,
    /// `radio` takes one option, `multi` takes several, and `yes_no` needs none.
    kind: Kind,
    /// At least two different answers, for `radio` and `multi`.
    #[serde(default)]
    #[schemars(length(max = 12), inner(length(max = 200)))]
    options: Vec<String>,
    /// Also let the visitor type an answer of their own.
    #[serde(default)]
    allow_chat: bool,
}

#[derive(PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Radio,
    Multi,
    YesNo,
}

async fn ask(_: Call, asked: Question) -> Result<Question> {
    let question = asked.question.trim().to_owned();
    if question.is_empty() {
        return Err(Error::invalid_args("`question` is blank"));
    }
    if asked.kind == Kind::YesNo {
        return Ok(Question { question, options: Vec::new(), ..asked });
    }
    let mut options: Vec<String> = Vec::new();
    for option in asked.options.iter().map(|option| option.trim()) {
        if option.is_empty() {
            return Err(Error::invalid_args("`options` holds a blank answer"));
        }
        if options.iter().any(|earlier| earlier == option) {
            return Err(Error::invalid_args(format!("`options` holds {option:?} twice")));
        }
        options.push(option.to_owned());
    }
    if options.len() < 2 {
        return Err(Error::invalid_args("`radio` and `multi` need at least two `options`"));
    }
    Ok(Question { question, options, ..asked })
}
