//! Mail over SMTP.

use base64::prelude::{BASE64_STANDARD, Engine};
use capmesh_platform::netguard::NetGuard;
use lettre::{
    Address, Message,
    message::{
        MultiPart, SinglePart,
        header::{HeaderName, HeaderValue},
    },
    transport::smtp::{
        self,
        authentication::{Credentials, DEFAULT_MECHANISMS},
        client::{AsyncSmtpConnection, Certificate, CertificateStore, TlsParameters},
        commands::{Mail, Rcpt},
        extension::ClientId,
    },
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    connectors::{
        Findings,
        account::{Smtp, Tls},
    },
    fault::{Fault, at_most},
};

pub const SEND: &str = "send";

const MAX_SUBJECT_BYTES: usize = 900;
const MAX_CONTENT_BYTES: usize = 1 << 20;
const MAX_ADDRESS_BYTES: usize = 254;

#[derive(Deserialize, Serialize)]
pub struct Letter {
    pub to: String,
    #[serde(default)]
    subject: String,
    #[serde(default)]
    body: String,
    #[serde(default)]
    html: String,
}

impl Letter {
    pub fn checked(mut self) -> Result<Self, Fault> {
        self.to = address("to", &self.to)?.to_string();
        self.subject = self.subject.replace(char::is_control, " ");
        at_most("subject", self.subject.len(), MAX_SUBJECT_BYTES, "bytes")?;
        at_most("body with html", self.body.len() + self.html.len(), MAX_CONTENT_BYTES, "bytes")?;
        Ok(self)
    }

    /// `id` becomes the Message-ID, by which a receiver can tell a retry from a second mail.
    fn message(&self, account: &Smtp, id: Uuid) -> Result<Message, Fault> {
        let message = Message::builder()
            .message_id(Some(format!("<{id}@{}>", account.from.email.domain())))
            .from(account.from.clone())
            .to(address("to", &self.to)?.into())
            .raw_header(subject(&self.subject));
        match (self.body.clone(), self.html.clone()) {
            (body, html) if html.is_empty() => message.singlepart(SinglePart::plain(body)),
            (body, html) if body.is_empty() => message.singlepart(SinglePart::html(html)),
            (body, html) => message.multipart(MultiPart::alternative_plain_html(body, html)),
        }
        .map_err(|error| Fault::Invalid(error.to_string()))
    }
}

/// lettre sends ASCII as it is, and a reader would decode `=?utf-8?q?...?=` in it to other text.
fn subject(text: &str) -> HeaderValue {
    const WORD_BYTES: usize = 39;
    let name = HeaderName::new_from_ascii_str("Subject");
    if !text.contains("=?") {
        return HeaderValue::new(name, text.to_owned());
    }
    let (mut words, mut rest) = (Vec::new(), text);
    while !rest.is_empty() {
        let (word, after) = rest.split_at(rest.floor_char_boundary(WORD_BYTES));
        words.push(format!("=?utf-8?b?{}?=", BASE64_STANDARD.encode(word)));
        rest = after;
    }
    HeaderValue::dangerous_new_pre_encoded(name, text.to_owned(), words.join("\r\n "))
}

/// One bare address. Quoted local parts are legal, but can hide a second address from a later reader.
pub fn address(field: &str, text: &str) -> Result<Address, Fault> {
    let text = text.trim();
    let plain = text.len() <= MAX_ADDRESS_BYTES && !text.contains(|c: char| c == '"' || c.is_control());
    let address = text.parse().ok().filter(|_| plain);
    address.ok_or_else(|| Fault::Invalid(format!("{field} must be one address, such as name@example.com")))
}

pub async fn test(guard: &NetGuard, account: &Smtp) -> Result<Findings, Fault> {
    let mut connection = connect(guard, account).await?;
    // A server that needs a sign-in says so only once a mail is begun. Some say it only for its recipient.
    if account.username.is_none() {
        let own = &account.from.email;
        let sender = connection.command(Mail::new(Some(own.clone()), Vec::new())).await;
        let begun = if sender.is_ok() { connection.command(Rcpt::new(own.clone(), Vec::new())).await } else { sender };
        if let Err(needed @ Fault::NotConfigured(_)) = begun.map_err(refusal) {
            return Err(needed);
        }
    }
    connection.quit().await.map_err(Fault::outage)?;
    Ok(Findings::of(&[SEND]))
}

pub async fn send(guard: &NetGuard, account: &Smtp, letter: &Letter, id: Uuid) -> Result<(), Fault> {
    let message = letter.message(account, id)?;
    let mut connection = connect(guard, account).await?;
    connection.send(message.envelope(), &message.formatted()).await.map_err(refusal)?;
    // The server has the mail now, so a slow or failed goodbye must not turn into a retry.
    tokio::spawn(tokio::time::timeout(std::time::Duration::from_secs(5), async move { connection.quit().await }));
    Ok(())
}

async fn connect(guard: &NetGuard, account: &Smtp) -> Result<AsyncSmtpConnection, Fault> {
    let addresses = guard.resolve(&account.host, account.port()).await?;
    // Google's relay refuses the default, which is a loopback address.
    let hello = ClientId::Domain(url::Host::parse(account.from.email.domain()).map_err(Fault::outage)?.to_string());
    let implicit = if account.tls() == Tls::Implicit { Some(tls(account)?) } else { None };
    let connecting = AsyncSmtpConnection::connect_tokio1(addresses.as_slice(), None, &hello, implicit, None);
    let mut connection = connecting.await.map_err(Fault::outage)?;
    if account.tls() == Tls::Starttls {
        connection.starttls(tls(account)?, &hello).await.map_err(sign_in_refusal)?;
    }
    if let (Some(username), Some(password)) = (&account.username, &account.password) {
        let credentials = Credentials::new(username.clone(), password.clone());
        connection.auth(DEFAULT_MECHANISMS, &credentials).await.map_err(sign_in_refusal)?;
    }
    Ok(connection)
}

fn tls(account: &Smtp) -> Result<TlsParameters, Fault> {
    let mut builder = TlsParameters::builder(account.host.clone());
    if let Some(pem) = &account.ca_certificate {
        let root = Certificate::from_pem(pem.as_bytes()).map_err(Fault::outage)?;
        builder = builder.certificate_store(CertificateStore::None).add_root_certificate(root);
    }
    builder.build_rustls().map_err(Fault::outage)
}

fn sign_in_refusal(error: smtp::Error) -> Fault {
    if error.is_permanent() || error.is_client() {
        Fault::NotConfigured(format!("cannot sign in to the mail server: {error}"))
    } else {
        Fault::outage(error)
    }
}

fn refusal(error: smtp::Error) -> Fault {
    match error.status().map(u16::from) {
        // These ask for TLS or a sign-in: the settings are at fault, not the mail.
        Some(530..=539) => sign_in_refusal(error),
        Some(code @ 500..) => {
            tracing::warn!(%error, "a mail server refused a mail");
            Fault::Invalid(format!("the mail server refused the mail with code {code}"))
        }
        _ if error.is_client() => Fault::Invalid(error.to_string()),
        _ => Fault::outage(error),
    }
}
