//! One audience's tools of a capability, found by any of their names without a look at the others.

use std::hash::{BuildHasher, RandomState};

use super::Tool;

#[derive(Default)]
pub struct Tools {
    pub all: Vec<Tool>,
    /// The hash of each name with its tool's place, sorted. The names themselves would take several times the memory.
    by_name: Vec<(u64, usize)>,
    hasher: RandomState,
}

impl Tools {
    pub fn new(capability_id: &str, all: Vec<Tool>) -> Self {
        let (mut by_name, hasher) = (Vec::new(), RandomState::new());
        for (place, tool) in all.iter().enumerate() {
            let prefixed = format!("{capability_id}_{}", tool.declared_name);
            let names = [&tool.exposed_name, &tool.declared_name, &tool.server_name, &prefixed];
            by_name.extend(names.map(|name| (hasher.hash_one(name.as_str()), place)));
        }
        by_name.sort_unstable();
        by_name.dedup();
        Self { all, by_name, hasher }
    }

    /// Every tool that has this name in any spelling, in their order. By chance there may be others among them.
    pub fn perhaps_named(&self, name: &str) -> impl Iterator<Item = &Tool> + use<'_> {
        let hash = self.hasher.hash_one(name);
        let from = &self.by_name[self.by_name.partition_point(|(other, _)| *other < hash)..];
        from.iter().take_while(move |(other, _)| *other == hash).map(|(_, place)| &self.all[*place])
    }
}
