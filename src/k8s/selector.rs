//! Label selectors: matching them, and making up labels that satisfy them.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, ParseExpressionError, SelectorExt};
use serde::Deserialize;

pub type Labels = BTreeMap<String, String>;

/// The label that the API server gives every namespace.
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// Every expression must hold, so an empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "LabelSelector")]
pub struct Selector(Vec<Expression>);

impl TryFrom<LabelSelector> for Selector {
    type Error = ParseExpressionError;

    fn try_from(written: LabelSelector) -> Result<Self, Self::Error> {
        Ok(Self(
            kube::core::Selector::try_from(written)?
                .into_iter()
                .collect(),
        ))
    }
}

impl Hash for Selector {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.to_string().hash(hasher);
    }
}

/// The key that an expression is about, and the values that it names.
fn parts(expression: &Expression) -> (&String, Vec<&String>) {
    match expression {
        Expression::In(key, values) | Expression::NotIn(key, values) => {
            (key, values.iter().collect())
        }
        Expression::Equal(key, value) | Expression::NotEqual(key, value) => (key, vec![value]),
        Expression::Exists(key) | Expression::DoesNotExist(key) => (key, Vec::new()),
    }
}

impl Selector {
    pub fn exactly(labels: &Labels) -> Self {
        Self(
            kube::core::Selector::from_iter(labels.clone())
                .into_iter()
                .collect(),
        )
    }

    pub fn and(&self, other: &Self) -> Self {
        Self([self.0.as_slice(), &other.0].concat())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|expression| expression.matches(labels))
    }

    /// A label that everything which matches must have, if there is one.
    pub fn required_label(&self) -> Option<(String, String)> {
        self.0
            .iter()
            .find_map(|expression| match (expression, parts(expression)) {
                (Expression::Equal(..) | Expression::In(..), (key, values))
                    if values.len() == 1 =>
                {
                    Some((key.clone(), values[0].clone()))
                }
                _ => None,
            })
    }

    fn on_key(&self, key: &str) -> Self {
        Self(
            self.0
                .iter()
                .filter(|requirement| parts(requirement).0 == key)
                .cloned()
                .collect(),
        )
    }

    /// Whether it matches a namespace of which only the name is known; `None` if that depends on
    /// other labels.
    pub fn matches_name(&self, namespace: &str) -> Option<bool> {
        let by_name = self.on_key(NAMESPACE_NAME);
        let matches = by_name.matches(&[(NAMESPACE_NAME.into(), namespace.into())].into());
        (!matches || by_name == *self).then_some(matches)
    }

    /// `labels` with the fewest changes that make it match, or `None` if nothing can.
    pub fn satisfied(&self, mut labels: Labels) -> Option<Labels> {
        for (key, _) in self.0.iter().map(parts) {
            let on_key = self.on_key(key);
            let named: Vec<&String> = on_key
                .0
                .iter()
                .flat_map(|requirement| parts(requirement).1)
                .collect();
            // One more made-up value than the selector can exclude.
            let made_up = (0..=named.len()).map(|n| format!("webhook-await-{n}"));
            let mut values = named
                .into_iter()
                .cloned()
                .chain(["true".into()])
                .chain(made_up);
            while !on_key.matches(&labels) {
                labels.insert(key.clone(), values.next()?);
            }
        }
        Some(labels)
    }
}

/// The spelling of a `labelSelector` query.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        kube::core::Selector::from_iter(self.0.clone()).fmt(f)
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
    super::text::is_dns_name(prefix) && !name.is_empty() && is_value(name)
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
