//! Seeded YAML: scalars that look like numbers, and documents in mixed styles, some with a slip of the finger.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::forms::HEAD;

fn sample(count: usize, strategy: impl Strategy<Value = String>) -> Vec<Vec<u8>> {
    let mut runner = TestRunner::deterministic();
    (0..count)
        .map(|_| strategy.new_tree(&mut runner).unwrap().current().into())
        .collect()
}

/// Valid as a value and as a key: it is short enough for an int64, and never null or infinite.
fn scalar() -> BoxedStrategy<String> {
    prop_oneof![
        "[-+]?[0-9_]{1,9}",
        "[-+]?[0-9_]{0,8}\\.[0-9_]{1,9}",
        "[-+]?[0-9]{0,2}\\.?[0-9_]{1,2}[eE][-+]?[0-9]{1,3}",
        "[-+]?0[xXoObB][-+]?[0-9a-fA-F_]{0,4}",
        "[0-9][-+.:_0-9exob]{0,6}[0-9]",
        "[yY]([eE][sS])?|[nN][oO]?|[oO]([nN]|[fF][fF])|[tT][rR][uU][eE]",
    ]
    .boxed()
}

pub fn scalars(files: usize, each: usize) -> Vec<Vec<u8>> {
    let entry = scalar().prop_map(|scalar| format!("- {scalar}: {scalar}\n"));
    let file = prop::collection::vec(entry, each)
        .prop_map(|entries| format!("{HEAD}a:\n{}", entries.concat()));
    sample(files, file)
}

#[derive(Clone, Debug)]
enum Node {
    Scalar(String),
    /// A header such as `|+`, and lines.
    Block(&'static str, Vec<String>),
    /// Whether it is in flow style, and its items.
    List(bool, Vec<Node>),
    Map(bool, Vec<(&'static str, Node)>),
    Anchored(&'static str, Box<Node>),
}

fn node() -> impl Strategy<Value = Node> {
    let text = prop_oneof![
        scalar(),
        "[a-c][-a-c !'\"\\\\/:é]{0,4}[a-c]",
        "'([a-c ,!#\"\\\\\n]|''){0,6}'",
        "\"([a-c ,!#'\n\t]|\\\\[\\\\'\"nt/\n]){0,6}\"",
        select(&["*m", "*s", "-", "~", "", "!!str 1", "! on"][..]).prop_map(String::from),
    ];
    let lines = prop::collection::vec("[a-c][-a-c #:'!,\\\\]{0,5}| [a-c]|", 0..4);
    let leaf = prop_oneof![
        6 => text.prop_map(Node::Scalar),
        1 => (select(&["|", "|+", "|-", ">", ">+", ">-"][..]), lines).prop_map(|(header, lines)| Node::Block(header, lines)),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        let key = select(&["a", "b", "k", "on", "010", "1.50", "'c d'", "\"e\\'\"", "*s ", "<<"][..]);
        let entry = (key, inner.clone()).prop_map(|(key, node)| match node {
            Node::Scalar(_) | Node::Block(..) if key == "<<" => (key, Node::Scalar("*m".into())),
            node => (key, node),
        });
        prop_oneof![
            2 => (any::<bool>(), prop::collection::vec(inner.clone(), 0..4)).prop_map(|(flow, items)| Node::List(flow, items)),
            3 => (any::<bool>(), prop::collection::vec(entry, 0..4)).prop_map(|(flow, entries)| Node::Map(flow, entries)),
            1 => (select(&["m", "x"][..]), inner).prop_map(|(name, node)| Node::Anchored(name, node.into())),
        ]
    })
}

/// The text that follows a key or a dash.
fn write(node: &Node, indent: usize, in_flow: bool) -> String {
    let margin = format!("\n{}", " ".repeat(indent));
    let child = |node, flow| write(node, indent + 2, flow);
    match node {
        Node::Scalar(text) => text.clone(),
        Node::Block(_, lines) if in_flow => format!("x{}", lines.len()),
        Node::Block(header, lines) => format!("{header}{margin}{}", lines.join(&margin)),
        Node::Anchored(name, node) => format!("&{name} {}", write(node, indent, in_flow)),
        Node::List(flow, items) if *flow || in_flow => {
            let items: Vec<_> = items.iter().map(|item| child(item, true)).collect();
            format!("[{}]", items.join(","))
        }
        Node::Map(flow, entries) if *flow || in_flow => {
            let entries: Vec<_> = entries
                .iter()
                .map(|(key, node)| format!("{key}: {}", child(node, true)))
                .collect();
            format!("{{{}}}", entries.join(",\n\t"))
        }
        Node::List(_, items) => items
            .iter()
            .map(|item| format!("{margin}- {}", child(item, false)))
            .collect(),
        Node::Map(_, entries) => entries
            .iter()
            .map(|(key, node)| format!("{margin}{key}: {}", child(node, false)))
            .collect(),
    }
}

pub fn documents(count: usize) -> Vec<Vec<u8>> {
    let slips = [
        " ", "\t", "\n", "\r", "#", ":", ",", "?", "-", "!", "'", "\"", "\\", "]", "}", "\u{feff}",
        "\n...\n", "\n---\n",
    ];
    let slip = prop::option::of((any::<Index>(), select(slips.to_vec())));
    let file = (node(), node(), slip).prop_map(|(first, second, slip)| {
        let mut body = format!(
            "one: {}\ntwo: {}",
            write(&first, 2, false),
            write(&second, 2, false)
        );
        if let Some((at, text)) = slip {
            body.insert_str(body.floor_char_boundary(at.index(body.len())), text);
        }
        format!("{HEAD}anchors: [&m {{k: 0, a: 0}}, &s 0x1F]\n{body}")
    });
    sample(count, file)
}
