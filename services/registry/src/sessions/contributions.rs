//! The buttons and panels that a session may use.

use capmesh_manifest::ContributionTarget;
use capmesh_proto::registry::v1::Contribution;

use super::Gate;

impl Gate<'_> {
    /// Each passes the checks that a call of its tool, or a read of its resource, would.
    pub(super) async fn contributions(&self) -> Vec<Contribution> {
        let mut usable = Vec::new();
        for declared in &self.entry.manifest().contributions {
            let (capability_id, slot, title) = (self.entry.id().into(), declared.slot.clone(), declared.title.clone());
            let shown = Contribution { capability_id, slot, title, ..Default::default() };
            match &declared.target {
                ContributionTarget::Tool(name) => {
                    let tool = self.tools().iter().find(|tool| tool.server_name == *name);
                    if let Some(tool) = tool
                        && self.decide(Some(tool)).await.is_ok()
                    {
                        usable.push(Contribution { tool: tool.exposed_name.clone(), ..shown });
                    }
                }
                ContributionTarget::UiResource(uri) if self.allow(Some(uri)).await.is_ok() => {
                    usable.push(Contribution { ui_resource: uri.clone(), ..shown });
                }
                ContributionTarget::UiResource(_) => {}
            }
        }
        usable
    }
}
