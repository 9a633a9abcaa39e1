//! Evaluates the CEL of `matchConditions` and `x-kubernetes-validations`. The only user of `cel`.
//!
//! Kubernetes adds functions that are missing here, such as `authorizer` and `quantity`, so any
//! error but a missing key says nothing of what the API server would do.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::common::ast::{EntryExpr, Expr, IdedEntryExpr};
use cel::parser::PrattParser;
use cel::{Context, Env, ExecutionError, IdedExpr, extensions};
use serde_json::Value;

// Evaluation has no time limit of its own, so an expression past these is not evaluated.
const LONGEST: usize = 4096;
const MOST_NODES: usize = 200;
/// Of brackets, for the parser.
const DEEPEST: u16 = 24;
/// Of the tree, in which a chain such as `a + b + c` has a level for each link.
const TALLEST: usize = 64;
const MOST_LOOPS: usize = 2;
/// The crate recurses once for each level. Unoptimised, that takes more than a thread's 2 MiB.
const STACK: usize = if cfg!(debug_assertions) {
    32 << 20
} else {
    1 << 20
};

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    // It fails only if a function is declared twice.
    let _ = environment.add_extension(extensions::strings);
    environment.into()
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Truth {
    True,
    False,
    /// The expression reads a field or key that is not there.
    NoSuchKey(String),
    Unknown,
}

pub fn evaluate(expression: &str, variables: &[(&str, &Value)]) -> Truth {
    stacker::maybe_grow(STACK, STACK, || evaluate_here(expression, variables))
}

fn evaluate_here(expression: &str, variables: &[(&str, &Value)]) -> Truth {
    let Some(parsed) = parse(expression) else {
        return Truth::Unknown;
    };
    let mut context = Context::with_env(ENVIRONMENT.clone());
    for (name, value) in variables {
        context.add_variable_from_value(*name, convert(value));
    }
    match context.resolve(&parsed) {
        Ok(cel::Value::Bool(true)) => Truth::True,
        Ok(cel::Value::Bool(false)) => Truth::False,
        Err(ExecutionError::NoSuchKey(key)) => Truth::NoSuchKey(key.to_string()),
        _ => Truth::Unknown,
    }
}

fn parse(expression: &str) -> Option<IdedExpr> {
    let macros = [
        "all(",
        "exists(",
        "exists_one(",
        "filter(",
        "map(",
        "replace(",
    ];
    let compact: String = expression.split_whitespace().collect();
    let loops: usize = macros
        .iter()
        .map(|name| compact.matches(name).count())
        .sum();
    if expression.len() > LONGEST || loops > MOST_LOOPS {
        return None;
    }
    let parser = PrattParser::new()
        .max_recursion_depth(DEEPEST)
        .max_expression_node_count(MOST_NODES);
    let parsed = parser.enable_optional_syntax(true).parse(expression).ok()?;
    fits(&parsed, TALLEST).then_some(parsed)
}

fn fits(tree: &IdedExpr, height: usize) -> bool {
    let fit = |child: &IdedExpr| fits(child, height - 1);
    let entry_fits = |entry: &IdedEntryExpr| match &entry.expr {
        EntryExpr::StructField(field) => fit(&field.value),
        EntryExpr::MapEntry(entry) => fit(&entry.key) && fit(&entry.value),
    };
    match &tree.expr {
        _ if height == 0 => false,
        Expr::Unspecified | Expr::Ident(_) | Expr::Literal(_) => true,
        Expr::Call(call) => call
            .target
            .as_deref()
            .into_iter()
            .chain(&call.args)
            .all(fit),
        Expr::Comprehension(each) => fit(&each.iter_range) && fit(&each.loop_step),
        Expr::List(list) => list.elements.iter().all(fit),
        Expr::Map(map) => map.entries.iter().all(entry_fits),
        Expr::Select(select) => fit(&select.operand),
        Expr::Struct(literal) => literal.entries.iter().all(entry_fits),
    }
}

/// The crate's own conversion makes a positive integer a `uint`, which Kubernetes does not.
fn convert(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(value) => cel::Value::Bool(*value),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => cel::Value::Int(integer),
            None => cel::Value::Float(number.as_f64().unwrap_or_default()),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(convert).collect::<Vec<_>>().into(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| (name.as_str(), convert(field)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}

/// The quoted strings in an expression, which are the values that it is likely to look for.
pub fn strings(expression: &str) -> Vec<&str> {
    let (mut found, mut rest) = (Vec::new(), expression);
    while let Some(at) = rest.find(['\'', '"'])
        && let Some((text, after)) = rest[at + 1..].split_once(&rest[at..=at])
    {
        found.push(text);
        rest = after;
    }
    found
}

/// The chains of fields that an expression selects from a variable, such as `spec`, `type` for
/// `object.spec.type`. A chain is empty where the variable is used whole.
pub fn paths<'a>(expression: &'a str, variable: &str) -> Vec<Vec<&'a str>> {
    let mut found = Vec::new();
    for word in
        expression.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && !"_.?".contains(c))
    {
        let chain = word.trim_end_matches(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let mut fields: Vec<&str> = chain
            .split('.')
            .map(|field| field.trim_start_matches('?'))
            .collect();
        if fields.first() == Some(&variable) {
            // The last is a method's name.
            if word.ends_with('(') {
                fields.pop();
            }
            found.push(fields.into_iter().skip(1).collect());
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn evaluates_what_it_can() {
        let object = json!({"metadata": {"name": "Web"}, "spec": {"replicas": 2, "ports": [80]}});
        for (expression, expected) in [
            (
                "object.metadata.name.lowerAscii().startsWith('we')",
                Truth::True,
            ),
            (
                "object.spec.replicas + 1 == 3 && object.spec.ports.all(p, p < 1024)",
                Truth::True,
            ),
            ("has(object.metadata.labels)", Truth::False),
            (
                "object.metadata.?labels['a'].orValue('') == 'b'",
                Truth::False,
            ),
            (
                "object.metadata.labels['a'] == 'b'",
                Truth::NoSuchKey("labels".into()),
            ),
            (
                "authorizer.path('/').check('get').allowed()",
                Truth::Unknown,
            ),
            (
                "false && authorizer.path('/').check('get').allowed()",
                Truth::False,
            ),
            ("object.", Truth::Unknown),
        ] {
            assert_eq!(
                evaluate(expression, &[("object", &object)]),
                expected,
                "{expression}"
            );
        }
    }

    #[test]
    fn an_expression_past_the_limits_is_unknown() {
        let nested = format!("{}true{}", "[".repeat(1000), "]".repeat(1000));
        let loops = "[1].all(a, [1].all(b, [1].all(c, true)))";
        for expression in [&nested, loops, &format!("0{} == 0", "+0".repeat(1000))] {
            assert_eq!(evaluate(expression, &[]), Truth::Unknown);
        }
        assert_eq!(
            evaluate(&format!("0{} == 0", "+0".repeat(60)), &[]),
            Truth::True
        );
    }

    #[test]
    fn finds_what_an_expression_looks_at() {
        let expression = r#"object.spec.?type == "it's" || object.metadata.name.startsWith('a') || object == null"#;
        assert_eq!(strings(expression), ["it's", "a"]);
        assert_eq!(
            paths(expression, "object"),
            [vec!["spec", "type"], vec!["metadata", "name"], vec![]]
        );
    }
}
