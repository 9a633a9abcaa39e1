//! Label selectors: matching them, and making up labels that satisfy them.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

pub type Labels = BTreeMap<String, String>;

/// The label that the API server gives every namespace.
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// Every requirement must hold, so an empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Written")]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Written {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

impl From<Written> for Selector {
    fn from(written: Written) -> Self {
        Self::exactly(&written.match_labels).and(&Self(written.match_expressions))
    }
}

impl Requirement {
    fn admits(&self, value: Option<&String>) -> bool {
        let listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

impl Selector {
    pub fn exactly(labels: &Labels) -> Self {
        let equals = |(key, value): (&String, &String)| Requirement {
            key: key.clone(),
            operator: Operator::In,
            values: vec![value.clone()],
        };
        Self(labels.iter().map(equals).collect())
    }

    pub fn and(&self, other: &Self) -> Self {
        Self(self.0.iter().chain(&other.0).cloned().collect())
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0
            .iter()
            .all(|requirement| requirement.admits(labels.get(&requirement.key)))
    }

    /// Whether it matches a namespace of which only the name is known; `None` if that depends on other labels.
    pub fn matches_name(&self, namespace: &str) -> Option<bool> {
        let name = namespace.to_owned();
        if self
            .0
            .iter()
            .any(|r| r.key == NAMESPACE_NAME && !r.admits(Some(&name)))
        {
            return Some(false);
        }
        self.0
            .iter()
            .all(|r| r.key == NAMESPACE_NAME)
            .then_some(true)
    }

    /// `labels` with the fewest changes that make it match, or `None` if nothing can.
    pub fn satisfied(&self, mut labels: Labels) -> Option<Labels> {
        for key in self.0.iter().map(|requirement| &requirement.key) {
            let on_key = || self.0.iter().filter(|requirement| &requirement.key == key);
            if on_key().all(|requirement| requirement.admits(labels.get(key))) {
                continue;
            }
            let named = on_key().flat_map(|requirement| requirement.values.iter().cloned());
            // One more made-up value than the selector can exclude.
            let made_up = (0..=named.clone().count()).map(|n| format!("webhook-await-{n}"));
            let value = named
                .chain(["true".to_owned()])
                .chain(made_up)
                .find(|v| on_key().all(|r| r.admits(Some(v))))?;
            labels.insert(key.clone(), value);
        }
        Some(labels)
    }
}

/// The spelling of a `labelSelector` query.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (
            index,
            Requirement {
                key,
                operator,
                values,
            },
        ) in self.0.iter().enumerate()
        {
            f.write_str(if index == 0 { "" } else { "," })?;
            match (operator, values.as_slice()) {
                (Operator::In, [value]) => write!(f, "{key}={value}"),
                (Operator::In, _) => write!(f, "{key} in ({})", values.join(",")),
                (Operator::NotIn, _) => write!(f, "{key} notin ({})", values.join(",")),
                (Operator::Exists, _) => write!(f, "{key}"),
                (Operator::DoesNotExist, _) => write!(f, "!{key}"),
            }?;
        }
        Ok(())
    }
}

/// Checks the syntax of kubectl's `-l`, so that a slip is refused before any request. The API server evaluates it.
pub fn validate(text: &str) -> Result<(), String> {
    let mut depth = 0_i32;
    let terms = text.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    for term in terms.map(str::trim) {
        if !is_term(term) {
            return Err(format!(
                "{term:?} is not key=value, key!=value, key, !key or key in (a,b)"
            ));
        }
    }
    Ok(())
}

fn is_term(term: &str) -> bool {
    if let Some((head, values)) = term.strip_suffix(')').and_then(|open| open.split_once('(')) {
        let words: Vec<&str> = head.split_whitespace().collect();
        return matches!(words[..], [key, "in" | "notin"] if is_key(key))
            && values.split(',').all(is_value);
    }
    match ["!=", "==", "=", "<", ">"]
        .iter()
        .find_map(|operator| term.split_once(operator))
    {
        Some((key, value)) => is_key(key) && is_value(value),
        None => is_key(term.strip_prefix('!').unwrap_or(term)),
    }
}

fn is_key(key: &str) -> bool {
    let (prefix, name) = key.trim().split_once('/').unwrap_or(("x", key.trim()));
    super::target::is_dns_name(prefix) && !name.is_empty() && is_value(name)
}

fn is_value(value: &str) -> bool {
    let value = value.trim();
    let edge = |c: char| !c.is_ascii_alphanumeric();
    value.len() <= 63
        && !value.starts_with(edge)
        && !value.ends_with(edge)
        && value
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn selector(expressions: serde_json::Value) -> Selector {
        serde_json::from_value(json!({"matchExpressions": expressions})).unwrap()
    }

    #[test]
    fn makes_up_labels_that_match() {
        let wanted = selector(json!([
            {"key": "a", "operator": "In", "values": ["1", "2"]}, {"key": "a", "operator": "NotIn", "values": ["1"]},
            {"key": "b", "operator": "Exists"}, {"key": "b", "operator": "NotIn", "values": ["true"]},
            {"key": "c", "operator": "DoesNotExist"}]));
        let labels = wanted.satisfied(Labels::new()).unwrap();
        assert_eq!(json!(labels), json!({"a": "2", "b": "webhook-await-0"}));
        assert_eq!(
            wanted.to_string(),
            "a in (1,2),a notin (1),b,b notin (true),!c"
        );
    }

    #[test]
    fn a_contradiction_has_no_labels() {
        let never = selector(
            json!([{"key": "a", "operator": "Exists"}, {"key": "a", "operator": "DoesNotExist"}]),
        );
        assert_eq!(never.satisfied(Labels::new()), None);
    }

    #[test]
    fn checks_the_syntax_of_a_query() {
        for good in [
            "a=b",
            "app.kubernetes.io/name == x, !b",
            "a in (x, y),c notin (z),d",
            "a!=",
            "a=",
        ] {
            assert_eq!(validate(good), Ok(()), "{good}");
        }
        for bad in ["", "=b", "a=b,", "a b", "a in (x", "a=b c", "a=$(x)", "/a"] {
            assert!(validate(bad).is_err(), "{bad}");
        }
    }
}
