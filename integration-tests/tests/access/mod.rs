//! Who may call: keys, sign-in, sessions and secrets.

mod authorization;
mod issuing;
mod personal;
mod revisions;
mod rotation;
mod secrets;
mod sessions;
mod sign_in;
mod tls;
