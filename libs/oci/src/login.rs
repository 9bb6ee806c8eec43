//! The user's login to a registry, from Docker's `config.json` and the credential helpers that it names.

use std::{
    env, io,
    path::{Path, PathBuf},
    time::Duration,
};

use docker_credential::{CredentialRetrievalError, DockerCredential, get_credential_from_reader};
use oci_client::secrets::RegistryAuth;
use tokio::{sync::oneshot, time::timeout};

/// A helper may ask for a passphrase.
const HELPER_WAIT: Duration = Duration::from_secs(120);
/// Azure's registry, which hands out identity tokens, takes one as the password of this user.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

pub(crate) fn config_dir() -> Option<PathBuf> {
    let given = env::var_os("DOCKER_CONFIG").filter(|dir| !dir.is_empty());
    given.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".docker")))
}

pub(crate) async fn find(config_dir: Option<&Path>, registry: &str) -> Result<Option<RegistryAuth>, String> {
    let Some(path) = config_dir.map(|dir| dir.join("config.json")) else { return Ok(None) };
    let failed = |cause: String| format!("{}: {cause}", path.display());
    let config = match std::fs::read(&path) {
        Ok(bytes) => encoding_rs::UTF_8.decode(&bytes).0.into_owned(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(failed(error.to_string())),
    };
    let (registry, (done, found)) = (registry.to_owned(), oneshot::channel());
    // Not one of the runtime's threads, which it would wait for at its end.
    std::thread::spawn(move || done.send(look_up(&config, &registry)));
    let found = timeout(HELPER_WAIT, found).await.ok().and_then(Result::ok);
    found.unwrap_or_else(|| Err("its credential helper did not answer".into())).map_err(failed)
}

fn look_up(config: &str, registry: &str) -> Result<Option<RegistryAuth>, String> {
    // Docker files its Hub's login under the first of these.
    let keys: &[&str] = if registry == "docker.io" { &["https://index.docker.io/v1/", registry] } else { &[registry] };
    for key in keys {
        return match get_credential_from_reader(config.as_bytes(), key) {
            Ok(DockerCredential::UsernamePassword(user, password)) => Ok(Some(RegistryAuth::Basic(user, password))),
            Ok(DockerCredential::IdentityToken(token)) => Ok(Some(RegistryAuth::Basic(TOKEN_USER.into(), token))),
            Err(CredentialRetrievalError::NoCredentialConfigured) => continue,
            Err(CredentialRetrievalError::HelperFailure { stdout, .. }) if stdout.contains("not found") => continue,
            Err(error) => Err(error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")),
        };
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_login_is_found_under_the_names_that_docker_gives_it_and_goes_to_no_other_registry() {
        let dir = tempfile::tempdir().unwrap();
        let auths =
            r#"{"https://index.docker.io/v1/": {"auth": "YTpiOmM="}, "https://r.test": {"identitytoken": "t"}}"#;
        std::fs::write(dir.path().join("config.json"), format!("\u{feff}{{\"auths\": {auths}}}\r\n")).unwrap();
        let basic = |user: &str, password: &str| Ok(Some(RegistryAuth::Basic(user.into(), password.into())));
        assert_eq!(find(Some(dir.path()), "docker.io").await, basic("a", "b:c"));
        assert_eq!(find(Some(dir.path()), "r.test").await, basic(TOKEN_USER, "t"));
        assert_eq!(find(Some(dir.path()), "r.test:5000").await, Ok(None));
        assert_eq!(find(Some(&dir.path().join("absent")), "r.test").await, Ok(None));
        std::fs::write(dir.path().join("config.json"), "{").unwrap();
        assert!(find(Some(dir.path()), "r.test").await.unwrap_err().contains("config.json"));
    }
}
