//! `corpus_map`: the tree of paths, shown level by level until a budget of nodes is spent.

use std::collections::{BTreeMap, HashSet, VecDeque};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{names, view::View};

const DEFAULT_BUDGET: usize = 40;
const MAX_BUDGET: usize = 500;

#[derive(Deserialize)]
pub struct Map {
    #[serde(default)]
    under: String,
    budget: Option<usize>,
}

#[derive(Default)]
struct Branch<'a> {
    /// The notes at this path and below it.
    count: usize,
    /// By whole path.
    children: BTreeMap<&'a str, Branch<'a>>,
}

pub fn map(view: &View, asked: Map) -> Value {
    let under = names::bare_path(&asked.under);
    let mut root = Branch::default();
    for path in view.rows().iter().map(|row| &row.path).filter(|path| names::is_within(path, &under)) {
        let ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
        let mut branch = &mut root;
        branch.count += 1;
        for end in ends.filter(|end| *end > under.len() || *path == under && *end == path.len()) {
            branch = branch.children.entry(&path[..end]).or_default();
            branch.count += 1;
        }
    }
    let budget = asked.budget.filter(|budget| *budget > 0).unwrap_or(DEFAULT_BUDGET).min(MAX_BUDGET);
    json!({"nodes": nodes(view, &root, &choose(&root, budget)), "total": root.count})
}

/// Within a folder the largest branches come first, so that a small budget still covers most notes.
fn choose<'a>(root: &Branch<'a>, budget: usize) -> HashSet<&'a str> {
    let (mut shown, mut waiting) = (HashSet::new(), VecDeque::from([root]));
    while let Some(branch) = waiting.pop_front() {
        let mut children: Vec<_> = branch.children.iter().collect();
        children.sort_by_key(|(_, child)| std::cmp::Reverse(child.count));
        for (path, child) in children.into_iter().take(budget - shown.len()) {
            shown.insert(*path);
            waiting.push_back(child);
        }
    }
    shown
}

fn nodes(view: &View, branch: &Branch, shown: &HashSet<&str>) -> Vec<Value> {
    let node = |(path, child): (&&str, &Branch)| {
        let title = view.at(path).map_or(names::last_step(path), |row| &row.title);
        json!({"path": path, "title": title, "count": child.count, "children": nodes(view, child, shown)})
    };
    branch.children.iter().filter(|(path, _)| shown.contains(**path)).map(node).collect()
}
