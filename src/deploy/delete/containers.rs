//! What would be lost with a CRD or a namespace. No I/O.

use std::collections::BTreeSet;

use super::inventory::{Inventory, LiveObject, Uids};

/// How many objects a refusal names. `--dry-run` names them all.
const MOST_NAMED: usize = 20;

/// Whether it is a custom resource, a claim or a workload.
fn is_guarded(live: &LiveObject) -> bool {
    let kind = live.resource.kind.as_str();
    match live.resource.group.as_str() {
        "" => matches!(
            kind,
            "PersistentVolumeClaim" | "Pod" | "ReplicationController"
        ),
        "apps" => kind != "ControllerRevision",
        group => group == "batch" || live.is_custom(),
    }
}

/// The first of its contents that asks to be kept, and is not on its way out.
pub fn kept_content(contents: &Inventory) -> Option<&LiveObject> {
    (contents.objects.iter()).find(|live| live.asks_to_be_kept && !live.is_terminating())
}

/// Why a container must not be deleted, if it must not. `going`: the objects that go in any case.
pub fn objection(contents: &Inventory, going: &Uids, cascades_others: bool) -> Option<String> {
    if let Some((_, gap)) = contents.gaps.first() {
        return Some(format!("what it holds is not known: {gap}"));
    } else if let Some(kept) = kept_content(contents) {
        return Some(format!(
            "deleting it would destroy {kept}, which is marked to be kept"
        ));
    }
    let is_at_risk = |live: &&LiveObject| {
        is_guarded(live) && !live.is_terminating() && !going.contains(&live.uid)
    };
    let others = Vec::from_iter(contents.objects.iter().filter(is_at_risk));
    if others.is_empty() || cascades_others {
        return None;
    }
    // A Deployment stands for its pods.
    let uids: BTreeSet<&String> = others.iter().map(|live| &live.uid).collect();
    let mut named = others.clone();
    named.retain(|live| !live.owners.iter().any(|owner| uids.contains(&owner.uid)));
    let named = if named.is_empty() { others } else { named };
    let mut names = Vec::from_iter(named.iter().take(MOST_NAMED).map(ToString::to_string));
    names.extend((named.len() > MOST_NAMED).then(|| format!("{} more", named.len() - MOST_NAMED)));
    Some(format!(
        "deleting it would destroy what is no part of this removal: {}; --cascade-others allows that",
        names.join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::deploy::delete::inventory::tests::live;

    #[test]
    fn only_cascade_others_overrules_and_only_what_is_known() {
        let mut contents = Inventory {
            objects: vec![
                live("", "ConfigMap", "settings", &[]),
                live("", "PersistentVolumeClaim", "data", &[]),
                live("apps", "Deployment", "web", &[]),
                live("", "Pod", "web-1", &["web"]),
                live("example.com", "Widget", "ours", &[]),
            ],
            ..Inventory::default()
        };
        let going = Uids::from(["ours".into()]);
        let why = objection(&contents, &going, false).unwrap();
        assert!(
            why.contains(": PersistentVolumeClaim ns/data, Deployment ns/web;"),
            "{why}"
        );
        assert_eq!(objection(&contents, &going, true), None);
        contents.objects[0].asks_to_be_kept = true;
        assert!(
            objection(&contents, &going, true)
                .unwrap()
                .contains("ConfigMap ns/settings")
        );
        contents.gaps.push((String::new(), "403".into()));
        assert!(objection(&contents, &going, true).unwrap().contains("403"));
    }
}
