//! Which server a prompt or resource belongs to, as learnt from the lists.

use std::collections::BTreeMap;

use super::lists::{List, PROMPTS, RESOURCES, TEMPLATES};

const OWNED_BYTES_MAX: usize = 4 << 20;

/// Which target listed each item first.
#[derive(Default)]
pub struct Owners {
    targets: BTreeMap<(List, String), String>,
    bytes: usize,
}

impl Owners {
    /// False if another target has it.
    pub fn claim(&mut self, list: List, key: String, target: &str) -> bool {
        let key = (list, key);
        if let Some(owner) = self.targets.get(&key) {
            return owner == target;
        }
        if self.bytes + cost(&key.1) <= OWNED_BYTES_MAX {
            self.bytes += cost(&key.1);
            self.targets.insert(key, target.into());
        }
        true
    }

    pub fn forget(&mut self, list: List) {
        self.targets.retain(|(of, _), _| *of != list);
        self.bytes = self.targets.keys().map(|(_, key)| cost(key)).sum();
    }

    /// The target that lists it, or else has the most exact template for it.
    pub fn exact(&self, list: List, name: &str) -> Option<String> {
        let templates =
            self.targets.iter().filter(|((of, _), _)| *of == TEMPLATES && list == RESOURCES);
        let fitting =
            templates.filter_map(|((_, template), target)| Some((fit(template, name)?, target)));
        self.targets.get(&(list, name.into())).or_else(|| Some(fitting.max()?.1)).cloned()
    }

    /// A tool may link to a resource that no list has.
    pub fn by_scheme(&self, uri: &str) -> Option<String> {
        let scheme = uri.split_inclusive(':').next()?;
        let mut users =
            self.targets.iter().filter(|((of, key), _)| *of != PROMPTS && key.starts_with(scheme));
        let (_, first) = users.next()?;
        users.all(|(_, target)| target == first).then(|| first.clone())
    }
}

fn cost(key: &str) -> usize {
    key.len() + 128
}

/// How many of a template's fixed bytes a URI has, if it has them all in order.
fn fit(template: &str, uri: &str) -> Option<usize> {
    let mut fixed = template.split(['{', '}']).step_by(2);
    let first = fixed.next()?;
    let (mut rest, mut count) = (uri.strip_prefix(first)?, first.len());
    for part in fixed {
        (rest, count) = (rest.split_once(part)?.1, count + part.len());
    }
    Some(count)
}
