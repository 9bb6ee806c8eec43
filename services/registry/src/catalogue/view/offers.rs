//! A server's resources, resource templates and prompts.

use capmesh_platform::cipher::sha256_hex;
use serde_json::Value;

use super::{
    offer::{ITEM_BYTES, items},
    shape,
};

pub struct Offers {
    pub resources: Vec<Offered>,
    pub templates: Vec<Offered>,
    pub prompts: Vec<Offered>,
    /// Of the resources with the templates, and of the prompts.
    pub hashes: [String; 2],
    /// The supervisor's, for those of a running child.
    pub digest: String,
    /// About what it keeps in memory.
    pub bytes: usize,
}

/// A resource, a resource template or a prompt.
pub struct Offered {
    /// Its `uri`, `uriTemplate` or `name`.
    pub key: String,
    pub json: String,
}

impl Offers {
    /// An item without its key is left out, since it cannot be asked for.
    pub fn new([resources, templates, prompts]: [&str; 3], digest: String) -> Self {
        let offered = |json: &str, field: &str| {
            let read = |item: Value| {
                let key = item[field].as_str()?.to_owned();
                Some(Offered { json: shape::offered(item, &key).to_string(), key })
            };
            Vec::from_iter(items(json).filter_map(read))
        };
        let hashes = [sha256_hex([resources, templates].concat()), sha256_hex(prompts)];
        let (resources, templates, prompts) =
            (offered(resources, "uri"), offered(templates, "uriTemplate"), offered(prompts, "name"));
        let all = resources.iter().chain(&templates).chain(&prompts);
        let bytes = all.map(|item| ITEM_BYTES + item.key.len() + item.json.len()).sum();
        Self { resources, templates, prompts, hashes, digest, bytes }
    }
}
