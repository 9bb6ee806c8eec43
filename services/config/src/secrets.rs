//! Secrets: each opens only where it was given.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_manifest::{Auth, Scope, render_template, template_keys};
use capmesh_platform::{
    capability::{CapabilityKey, Declared, origin_name},
    cipher::{Cipher, CipherError},
    error::{internal, invalid, invalid_fields},
};
use capmesh_proto::{
    common::v1::ResealReport,
    config::v1::{RenderSecretsRequest, RenderSecretsResponse},
    store::v1::SettingAddress,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tonic::Status;

use crate::{
    Config,
    holder::{Holder, is_operator_only, is_secret},
    resolve::{Layer, Layers},
    rows::{Stored, Values},
    write::check,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sealed {
    cipher_text: String,
    /// For a subject's secret, the first version with the code and destinations that it was given for.
    version: Option<String>,
}

impl Sealed {
    /// Puts it under the first key. False if that changed nothing; `report` then says why.
    pub fn reseal(
        &mut self,
        cipher: &Cipher,
        of: &CapabilityKey,
        at: &SettingAddress,
        report: &mut ResealReport,
    ) -> bool {
        let purpose = purpose(of, [&at.tenant, &at.scope, &at.key], self.version.as_deref());
        let bytes = BASE64_STANDARD.decode(&self.cipher_text).unwrap_or_default();
        let Some(resealed) = cipher.reseal(&purpose, &bytes, report) else { return false };
        self.cipher_text = BASE64_STANDARD.encode(resealed);
        true
    }
}

fn purpose<'a>(of: &'a CapabilityKey, [tenant, holder, key]: [&'a str; 3], version: Option<&'a str>) -> [&'a str; 8] {
    ["setting", origin_name(of.origin), &of.tenant, &of.id, tenant, holder, key, version.unwrap_or_default()]
}

/// Where a secret belongs.
pub struct Place<'a> {
    pub declared: &'a Declared,
    pub tenant: &'a str,
    pub holder: &'a Holder,
    pub key: &'a str,
}

impl Place<'_> {
    fn purpose<'a>(&'a self, bound_to: Option<&'a str>) -> [&'a str; 8] {
        purpose(&self.declared.key, [self.tenant, &self.holder.0, self.key], bound_to)
    }

    pub fn seal(&self, cipher: &Cipher, plain: &str) -> Stored {
        // A subject has trusted this code, and these destinations, with its token.
        let bound_to = (self.holder.scope() == Scope::Subject).then(|| self.declared.bound_since());
        let cipher_text = BASE64_STANDARD.encode(cipher.seal(&self.purpose(bound_to), plain.as_bytes()));
        Stored::Secret(Sealed { cipher_text, version: bound_to.map(str::to_owned) })
    }

    /// The error is a phrase that names the key.
    pub fn open(&self, cipher: &Cipher, stored: &Stored) -> Result<String, String> {
        let key = self.key;
        let Stored::Secret(sealed) = stored else {
            return Err(format!("the secret `{key}` was stored before it was a secret, and must be set again"));
        };
        let bound_to = sealed.version.as_deref();
        if self.holder.scope() == Scope::Subject && !bound_to.is_some_and(|version| self.declared.is_bound_to(version))
        {
            return Err(format!("the secret `{key}` was given for another version of the capability"));
        }
        let bytes = BASE64_STANDARD.decode(&sealed.cipher_text).map_err(|_| CipherError::Mismatch);
        let plain = bytes.and_then(|bytes| cipher.open(&self.purpose(bound_to), &bytes));
        plain
            .and_then(|plain| String::from_utf8(plain).map_err(|_| CipherError::Mismatch))
            .map_err(|error| format!("the secret `{key}` must be set again: {error}"))
    }
}

impl Config {
    /// The narrowest stored secret. One that does not open is an error: the holder of a token never acts with another.
    pub fn secret<'a>(
        &self,
        declared: &Declared,
        layers: &'a Layers,
        key: &str,
    ) -> Option<(&'a Layer, Result<String, String>)> {
        let (layer, stored) = layers.stored(&declared.manifest, key).next()?;
        let place = Place { declared, tenant: &layer.tenant, holder: &layer.holder, key };
        Some((layer, place.open(&self.cipher, stored)))
    }

    pub fn seal_for_session(
        &self,
        declared: &Declared,
        tenant: &str,
        subject: &str,
        secrets: BTreeMap<String, String>,
    ) -> Result<Vec<u8>, Status> {
        // Children are kept apart by subject, so without one a token would serve every anonymous session.
        if subject.is_empty() {
            return Err(invalid("secrets can be handed over only in a subject's session"));
        }
        let (manifest, holder) = (&declared.manifest, &Holder::subject(subject)?);
        let (mut sealed, mut violations) = (Values::new(), Vec::new());
        for (key, plain) in secrets {
            let problem = match check(manifest, Scope::Subject, &key, &Value::from(plain.as_str())) {
                Err(why) => why,
                Ok(()) if !is_secret(manifest, &key) => format!("`{key}` is not a `secret` setting"),
                Ok(()) if is_operator_only(manifest, &key) => format!("only the operator can set `{key}`"),
                Ok(()) => {
                    let stored = Place { declared, tenant, holder, key: &key }.seal(&self.cipher, &plain);
                    sealed.insert(key, stored);
                    continue;
                }
            };
            violations.push((format!("secrets/{}/{key}", declared.key.id), problem));
        }
        if !violations.is_empty() {
            return Err(invalid_fields(violations));
        }
        serde_json::to_vec(&sealed).map_err(internal)
    }

    pub async fn render(&self, request: RenderSecretsRequest) -> Result<RenderSecretsResponse, Status> {
        let RenderSecretsRequest { capability, tenant, subject, sealed: handed_over, owner, refusal, plan } = request;
        let (declared, tenant, subject) = (&Declared::from_wire(capability)?, &*tenant, &*subject);
        let (templates, auth) = (&declared.manifest.transport.secrets, &declared.manifest.transport.auth);
        let keys = templates.values().flat_map(|template| template_keys(template));
        let keys: BTreeSet<_> = keys.filter(|key| auth.is_none() || *key != Auth::TOKEN).collect();
        let mut response = RenderSecretsResponse::default();
        let mut layers = if keys.is_empty() {
            Layers(Vec::new())
        } else {
            self.layers(declared, (tenant, &plan), subject, &[]).await?
        };
        if !handed_over.is_empty() {
            let values =
                serde_json::from_slice(&handed_over).map_err(|_| invalid("`sealed` is not from SealSecrets"))?;
            layers.0.insert(0, Layer { tenant: tenant.to_owned(), holder: Holder::subject(subject)?, values });
        }
        let mut plain = BTreeMap::new();
        for key in keys {
            match self.secret(declared, &layers, key) {
                Some((layer, Ok(secret))) => {
                    response.personal |= layer.holder.scope() == Scope::Subject;
                    plain.insert(key, secret);
                }
                Some((_, Err(why))) => response.missing.push(why),
                None => response.missing.push(format!("the secret `{key}` is not set")),
            }
        }
        if response.missing.is_empty()
            && let Some((token, access)) =
                self.token_for_session(declared, tenant, subject, owner, refusal.unwrap_or_default()).await?
        {
            response.personal |= auth.as_ref().is_some_and(|auth| !auth.tenant_held);
            plain.extend(Some((Auth::TOKEN, token)).filter(|_| access.reason.is_empty()));
            response.access = Some(access);
        }
        if response.missing.is_empty() && response.access.as_ref().is_none_or(|access| access.reason.is_empty()) {
            let render = |template: &str| render_template(template, |key| plain.get(key));
            response.rendered =
                templates.iter().filter_map(|(name, template)| Some((name.clone(), render(template)?))).collect();
        }
        response.plain = plain.into_values().collect();
        Ok(response)
    }
}

#[cfg(test)]
mod tests {
    use capmesh_manifest::Manifest;
    use capmesh_platform::keys::Keys;
    use capmesh_proto::common::v1::Origin;

    use super::*;

    fn declared(origin: Origin, id: &str, version: &str) -> Declared {
        Declared::new(origin, "", version.into(), Manifest { id: id.into(), ..Manifest::default() }).unwrap()
    }

    #[test]
    fn a_secret_opens_only_where_it_was_given() {
        let cipher = Cipher::new(Keys::random());
        let (v1, ann) = (declared(Origin::Managed, "a", "1"), Holder("user:ann".into()));
        let here = Place { declared: &v1, tenant: "acme", holder: &ann, key: "token" };
        let stored = here.seal(&cipher, "s3cret");
        assert_eq!(here.open(&cipher, &stored).unwrap(), "s3cret");
        for elsewhere in [
            Place { tenant: "other", ..here },
            Place { key: "other", ..here },
            Place { holder: &Holder("code:ann".into()), ..here },
            Place { holder: &Holder::TENANT, ..here },
            Place { declared: &declared(Origin::Managed, "b", "1"), ..here },
            Place { declared: &declared(Origin::Builtin, "a", "1"), ..here },
            Place { declared: &declared(Origin::Managed, "a", "2"), ..here },
        ] {
            assert!(elsewhere.open(&cipher, &stored).is_err());
        }
    }

    #[test]
    fn relabelling_a_secret_does_not_move_it_to_another_version() {
        let cipher = Cipher::new(Keys::random());
        let (v1, ann) = (declared(Origin::Managed, "a", "1"), Holder("user:ann".into()));
        let here = Place { declared: &v1, tenant: "acme", holder: &ann, key: "token" };
        let Stored::Secret(sealed) = here.seal(&cipher, "s3cret") else { panic!("not sealed") };
        let relabelled = Stored::Secret(Sealed { version: Some("2".into()), ..sealed });
        assert!(Place { declared: &declared(Origin::Managed, "a", "2"), ..here }.open(&cipher, &relabelled).is_err());
    }
}
