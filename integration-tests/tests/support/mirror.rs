//! Capabilities on the `mirror` fixture, whose tools come from its manifest.

use capmesh_proto::registry::v1::{CapabilityInfo, GetCapabilityRequest, GetLogsRequest};

use crate::harness::*;

pub const SERVER: &str = include_str!("../../fixtures/mirror/server.py");

/// `keys` are manifest keys; those under `env` and `transport` are merged into the transport.
pub fn manifest(id: &str, tools: Value, mut keys: Value) -> String {
    let mut env = keys.as_object_mut().unwrap().remove("env").unwrap_or(json!({}));
    env["TOOLS"] = tools.to_string().into();
    keys["id"] = id.into();
    keys["transport"]["kind"] = "sandbox_stdio".into();
    keys["transport"]["command"] = "/usr/bin/python3".into();
    keys["transport"]["args"] = json!(["/plugin/server.py"]);
    keys["transport"]["env"] = env;
    keys.to_string()
}

impl Builder {
    pub fn mirror(self, id: &str, tools: Value, keys: Value) -> Self {
        self.capability(id, &manifest(id, tools, keys), &[("server.py", SERVER)])
    }
}

impl Mesh {
    pub async fn info(&self, tenant: &str, id: &str) -> CapabilityInfo {
        let request = GetCapabilityRequest { tenant: tenant.into(), capability_id: id.into() };
        self.catalogue(&self.admin_key()).get_capability(request).await.unwrap().into_inner().capability.unwrap()
    }

    /// How many calls have reached a mirror since the supervisor started.
    pub async fn mirror_runs(&self, id: &str) -> usize {
        let request = GetLogsRequest { capability_id: id.into(), lines: 1000, ..Default::default() };
        let lines = self.catalogue(&self.admin_key()).get_logs(request).await.unwrap().into_inner().lines;
        lines.iter().filter(|line| line.text.starts_with("running")).count()
    }
}
