//! Which of a user's rules decides.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::state::{Action, Resource, ResourceKind, Rule};

/// The decision of the most specific rule that applies: a name before a prefix, a longer prefix
/// before a shorter one, and any rule before a fallback.
pub fn verdict(
    rules: &[Rule],
    kind: ResourceKind,
    name: &str,
    action: Action,
    from: IpAddr,
) -> Option<bool> {
    let is_source =
        |&(ip, bits): &(IpAddr, u8)| IpNet::new(ip, bits).is_ok_and(|net| net.contains(&from));
    let applies = |rule: &&Rule| {
        covers(&rule.resource, kind, name)
            && (rule.actions.contains(&action) || rule.actions.contains(&Action::All))
            && (rule.sources.is_empty() || rule.sources.iter().any(is_source))
    };
    let specificity = |rule: &&Rule| {
        let on = &rule.resource;
        (
            !rule.fallback,
            on.kind.is_some(),
            !on.is_prefix,
            on.name.len(),
        )
    };
    let deciding = rules.iter().filter(applies).max_by_key(specificity);
    deciding.map(|rule| rule.allows)
}

fn covers(resource: &Resource, kind: ResourceKind, name: &str) -> bool {
    resource.kind.is_none_or(|own| own == kind)
        && match resource.is_prefix {
            true => name.starts_with(&resource.name),
            false => name == resource.name,
        }
}
