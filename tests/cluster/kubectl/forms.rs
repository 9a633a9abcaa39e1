//! Ways to write a manifest, by what becomes of them.

pub const HEAD: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n";
const JSON: &str = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "j"}}"#;

/// `fields` follow a ConfigMap's head. In `files`, `HEAD` and `JSON` each stand for an object.
fn expand(fields: &[&str], files: &[&str]) -> Vec<Vec<u8>> {
    let fields = fields.iter().map(|field| format!("{HEAD}{field}\n"));
    let files = files
        .iter()
        .map(|file| file.replace("HEAD", HEAD).replace("JSON", JSON));
    fields.chain(files).map(String::into_bytes).collect()
}

/// Both read the same objects.
pub fn read() -> Vec<Vec<u8>> {
    let fields = [
        // Syntax that YAML 1.2 forbids.
        "args: [-f, -]",
        "args: [-, --, -a,-]",
        "a: \"b\"#c",
        "a: ['b']#c",
        "a: |#c\n  b",
        "data: {\n\ta: b\n}",
        "a: [\nb,\n\tc\n]",
        "a:\n  b: \"c\nd\"",
        "a:\tb\t# c",
        "a: {b: c,}\nd: [e,]",
        "a: [b:c, http://d:1/e, {f:g}, h: i, \"j\":k]",
        // Backslashes and quotes.
        r#"a: "it\'s""#,
        r#"a: ["\\/", '\/', b\/c]"#,
        r#"a: ["\\'", "\\\'", '\', 'b\''c', d\'e, "\'\'"]"#,
        "a: |\n  it\\'s \\\\'\n# it\\'s",
        r#""it\'s": "\e\0\ \_\N\x41\u00e9\U0001F642""#,
        "a: \"b\\\n  c\"",
        // What looks like a tag.
        "a: [b !c, 'd!',e!,\"!,\"]\nf: g!,h",
        "a: [!!str 1, !!int '2', !!float 3, !!bool 'yes', !!null '', ! 4, !own 5, !!binary aGk=]",
        "a: !!map {b: !!seq [c]}\nd: !!timestamp 2001-02-03\ne: !!str",
        // Types.
        "data: {commit: 8e71234, short: 1234e56}",
        "  labels: {v: oN, w: yEs, x: nULL, z: tRUE}",
        "a: [y, Y, yes, on, ON, n, No, off, True, FALSE, ~, null, Null, NULL]",
        "a: [80.0, 1e3, 089, 0X1F, 1__0, 0644, 0o17, 0b11, -0x1f, +1, 1., .5, -.5, 1_0.5, 0b-1]",
        "a: [1e21, 1e-7, 1e19, 1234567890123456789.0, 0.1, 5e-324, 1e-999, -0, -0.0]",
        "a: [9223372036854775807, 9223372036854775808, -9223372036854775809, 18446744073709551616]",
        "a: [1:30, 2001-02-03, 2001-02-03T04:05:06Z, 1.2.3, 0x, 1e, +, ._5, .5_0, inf, +inf, nan, =, <<]",
        "data:\n  on: push\n  010: a\n  no: b\n  1.0: c\n  0x10: d\n  1e7: e\n  3.14159265358979: f\n  .inf: g",
        "a: {2001-02-03: b, 'on': c, ? d : e, f}",
        "  labels: {a: }\n  annotations:",
        "  namespace: ''",
        // Repeated keys, anchors and merges.
        "a: {b: 1}\na: {c: 2}",
        "  annotations: &common {tier: prod}\n  labels:\n    tier: dev\n    <<: *common",
        "a: &a {k: 1, l: 1}\nb: {<<: *a, k: 2}",
        "a: &a {k: 1}\nb: &b {k: 2, l: 2}\nc: {l: 0, <<: [*a, *b, {}, {m: 3}]}",
        "a: &a {k: 1}\nb: {<<: *a, <<: {k: 2}}\nc: {<<: {}}\nd: {<<: [], e: f}",
        "a: {<<: &m {<<: {k: &v [1]}}}\nb: [*m, *v]",
        "a: {'<<': {k: 1}}\nb: {!!merge <<: {k: 1}}\nc: &k <<\nd: {*k : {k: 1}}",
        "a: &a [&a 1]\nb: *a\n&k on: 1\nc: {*k : *k}",
        // Block scalars, and odd characters.
        "a: |+\n  b\n\nc: >-\n  d\n\n   e\nf: |2\n    g",
        "a: b\u{feff}c\n\u{feff}d: e",
        "a: \"b\u{2028}c\u{85}d\u{a0}\"",
    ];
    let files = [
        "HEAD---# next\nHEAD",
        "HEAD--- \t # next\nHEAD---",
        "---\n---\n# nothing\n---\nnull\n---\nHEAD",
        "\u{feff}HEAD---\n\u{feff}HEAD",
        "\u{feff}\u{feff}HEAD",
        "HEAD...\n---\nHEAD...\n",
        "HEAD...\nHEAD",
        "HEADa: |\n  no final newline",
        "HEADa: |+\n  b\r\r\n",
        "JSON",
        "JSONJSON\n JSON null",
        "JSON\n---\nJSON\n---\nHEAD",
        "# comment\nJSON",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}",
        r#"{"apiVersion": "v1", "kind": "Pod", "kind": "ConfigMap", "a": [80.0, 1e3, 0.5, 1e30, 18446744073709551615, "\ud83d\ude42"]}"#,
        "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: a, namespace: $(NS)}",
        // Lists.
        "items: [JSON, JSON]\nkind: List\napiVersion: v1",
        "apiVersion: v1\nkind: ConfigMapList\nitems: [{metadata: {name: a}}]",
        "apiVersion: v1\nkind: List\nitems:\n- &a JSON\n- {<<: *a, kind: Secret}",
        "apiVersion: v1\nkind: List\nitems: [1]\n<<: {items: [JSON]}",
        "apiVersion: v1\nkind: List\nitems:\n---\nHEAD",
        "HEADitems: [JSON]",
        r#"{"apiVersion": "v1", "kind": "List", "it\u0065ms" : [ JSON , JSON ] }"#,
    ];
    let mut forms = expand(&fields, &files);
    // Latin-1, in a comment and in a value.
    forms.push([b"# caf\xe9\n", HEAD.as_bytes()].concat());
    forms.push([HEAD.as_bytes(), b"a: caf\xe9 \xe2\x82 \xff\n"].concat());
    forms
}

/// Both refuse.
pub fn refused() -> Vec<Vec<u8>> {
    let fields = [
        "a: [b?c]",
        "a: {url: http://b/?c=d}",
        "a: b: c",
        "a:\n\tb: c",
        "a: \"\\q\"",
        "a: @b",
        r#"a: "\/""#,
        "a: \u{1b}",
        "a: *nowhere",
        "a: &a [*a]",
        "a: &b.c d",
        "a: .inf",
        "a: .nan",
        "a: !!int b",
        "a: !!binary '*'",
        "a: [!!str,]]",
        "~: a",
        "18446744073709551615: a",
        "a: {{ b }}",
        "a: {<<: b}",
        "a: {<<: }",
        "a: {<<: [[{b: c}]]}",
        "a: &a [{b: c}]\nd: {<<: *a}",
        "  labels: {v: 1.0}",
        "  labels: {v: on}",
        "  annotations: {v: true}",
        "  namespace: 1",
        "items: a",
    ];
    let files = [
        "",
        "\u{feff}",
        "# only a comment\n---\n",
        "apiVersion: v1\nkind: List\nitems: []",
        "hello",
        "apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: List, items: [JSON]}\n- {apiVersion: v1, kind: Secret}",
        "- JSON",
        "[JSON]",
        "kind: ConfigMap",
        "apiVersion: v1",
        "HEAD--- JSON",
        "HEAD----\nHEAD",
        "---# first\nHEAD",
        "---\n\u{feff}HEAD",
        "%YAML 1.1\n---\nHEAD",
        "HEADa: \"b\n---\n\"",
        "JSON\nJSON\n---\nHEAD",
        r#"{"apiVersion": "v1", "kind": "ConfigMap", "a": 1e999}"#,
        "apiVersion: v1\nkind: List\nitems: [{metadata: {name: a}}]",
        "apiVersion: v1\nkind: ConfigMapList\nitems: [{kind: ConfigMap}]",
    ];
    let mut forms = expand(&fields, &files);
    forms.push(b"\xff\xfe".into());
    forms.push(HEAD.encode_utf16().flat_map(u16::to_le_bytes).collect());
    forms
}

/// kubectl reads these, and the gate refuses them. `docs/inputs.md` lists their kinds.
pub fn unsupported() -> Vec<Vec<u8>> {
    let fields = [
        "a: [b:, c]",
        "a: [!!str, b]",
        "a: !<tag:yaml.org,2002:str> b",
        "a: !!binary /w==",
        "a: b\r---\rkind: Lost",
        "a: \"\\'\\uFDD0\"",
    ];
    expand(
        &fields,
        &[r#"{"apiVersion": "v1", "kind": "ConfigMap", "a": "\ud800"}"#],
    )
}
