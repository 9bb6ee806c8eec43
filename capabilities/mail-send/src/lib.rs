//! `mail.send`: mails the session's visitor, or somebody whom the tenant allows. The model never widens that.

use capmesh_sdk::{Call, Error, Result, Server, Tool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

pub const MANIFEST: &str = include_str!("../manifest.yaml");

pub fn server() -> Server {
    let tool =
        Tool::new("send_email", "Send a plain-text mail to the visitor, or to an address that the owner allows.", send)
            .destructive(false)
            .progress_label("Sending the mail");
    Server::new("mail.send", env!("CARGO_PKG_VERSION"))
        .instructions("Call send_email only when the visitor asks for a mail. It cannot be taken back.")
        .tool(tool)
}

#[derive(Deserialize, JsonSchema)]
struct Message {
    #[schemars(length(min = 1, max = 200))]
    subject: String,
    #[schemars(length(min = 1, max = 100_000))]
    body: String,
    /// One address. Leave it out to mail the visitor.
    #[schemars(length(max = 254))]
    recipient: Option<String>,
}

async fn send(call: Call, message: Message) -> Result<Value> {
    let visitor = call.session().visitor_email.as_str();
    let asked = message.recipient.as_deref().unwrap_or_default().trim();
    let to = if asked.is_empty() || asked.eq_ignore_ascii_case(visitor) {
        visitor
    } else if allows(&call.host().setting::<Vec<String>>("allowed_recipients").await?, asked) {
        asked
    } else {
        let detail = "Mail goes only to the visitor, or to an address that the owner allows.";
        return Err(Error::conflict("recipient_not_allowed", detail));
    };
    if to.is_empty() {
        return Err(Error::conflict("no_visitor_email", "The visitor has given no mail address."));
    }
    let mail = json!({"to": to, "subject": message.subject, "body": message.body});
    call.unless_cancelled(call.host().connector("mail").invoke::<IgnoredAny>("send", mail)).await?;
    Ok(json!({"ok": true, "to": to}))
}

fn allows(allowed: &[String], address: &str) -> bool {
    // A domain admits plain mailboxes only: a list, a quoted name or a `%` route could end up anywhere.
    let plain =
        |mailbox: &str| !mailbox.is_empty() && mailbox.chars().all(|c| c.is_alphanumeric() || "._+-'".contains(c));
    let domain = address.split_once('@').filter(|(mailbox, _)| plain(mailbox)).map(|(_, domain)| domain);
    allowed.iter().any(|entry| match entry.strip_prefix('@') {
        Some(allowed) => domain.is_some_and(|domain| domain.eq_ignore_ascii_case(allowed)),
        None => entry.eq_ignore_ascii_case(address),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_domain_admits_only_its_own_plain_mailboxes() {
        let allowed = ["@acme.example".to_owned(), "desk@other.example".to_owned()];
        for address in ["sales@acme.example", "A.B+c@ACME.example", "Desk@other.example"] {
            assert!(super::allows(&allowed, address), "{address}");
        }
        for address in [
            "@acme.example",
            "boss@other.example",
            "a@sub.acme.example",
            "a@acme.example.other.example",
            "a@other.example,b@acme.example",
            "a%other.example@acme.example",
            "\"a@other.example\"@acme.example",
            "a@acme.example\r\nBcc: b@other.example",
        ] {
            assert!(!super::allows(&allowed, address), "{address}");
        }
    }
}
