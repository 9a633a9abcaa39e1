//! The paths that each module of a crate names, in `use` or anywhere else, read from its tokens.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The segments of a path. A module's path starts below `crate`.
pub type Segments = Vec<String>;

#[derive(Default)]
pub struct Source {
    modules: BTreeSet<Segments>,
    /// What a name stands for in a module, by a `use` there.
    aliases: BTreeMap<(Segments, String), Segments>,
    /// Each module, with a path as it is written there.
    mentions: BTreeSet<(Segments, Segments)>,
}

enum Target {
    Module(Segments),
    Outside(Segments),
}

impl Source {
    pub fn read(src: &Path) -> Self {
        let mut source = Self::default();
        source.scan(src, &Vec::new(), lex(&src.join("lib.rs")));
        source
    }

    pub fn modules(&self) -> impl Iterator<Item = &Segments> {
        self.modules.iter()
    }

    /// Each module, with the module that defines something that it names.
    pub fn imports(&self) -> impl Iterator<Item = (&Segments, Segments)> {
        self.mentions
            .iter()
            .filter_map(|(from, path)| match self.resolve(from, path) {
                Target::Module(to) => Some((from, to)),
                Target::Outside(_) => None,
            })
    }

    /// Each module, with a path or a macro that does not lead to a module of this crate.
    pub fn outside_paths(&self) -> impl Iterator<Item = (&Segments, String)> {
        self.mentions
            .iter()
            .filter_map(|(from, path)| match self.resolve(from, path) {
                Target::Module(_) => None,
                Target::Outside(path) => Some((from, path.join("::"))),
            })
    }

    fn resolve(&self, from: &Segments, path: &[String]) -> Target {
        let mut module = from.clone();
        for (index, segment) in path.iter().enumerate() {
            let child = [&module[..], &path[index..=index]].concat();
            match segment.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                _ if self.modules.contains(&child) => module = child,
                _ => {
                    return match self.aliases.get(&(module.clone(), segment.clone())) {
                        Some(alias) => self.resolve(&module, &[alias, &path[index + 1..]].concat()),
                        None if index == 0 => Target::Outside(path.to_vec()),
                        None => Target::Module(module),
                    };
                }
            }
        }
        Target::Module(module)
    }

    fn scan(&mut self, src: &Path, module: &Segments, stream: TokenStream) {
        let tokens: Vec<_> = stream.into_iter().collect();
        let mut rest = &tokens[..];
        while let [first, after @ ..] = rest {
            rest = match (first, after) {
                (_, [TokenTree::Group(attribute), ..])
                    if is(first, "#") && is_for_tests(&attribute.stream()) =>
                {
                    after_item(after)
                }
                (_, [TokenTree::Ident(name), body, after @ ..]) if is(first, "mod") => {
                    let child = [&module[..], &[name.to_string()]].concat();
                    let file = src.join(child.join("/")).with_extension("rs");
                    let body = match body {
                        TokenTree::Group(inline) => inline.stream(),
                        _ if file.exists() => lex(&file),
                        _ => lex(&file.with_extension("").join("mod.rs")),
                    };
                    self.scan(src, &child, body);
                    self.modules.insert(child);
                    after
                }
                // `use<..>` lists what an `impl Trait` captures.
                (_, [next, ..]) if is(first, "use") && !is(next, "<") => {
                    let end = after.iter().position(|token| is(token, ";")).unwrap();
                    self.scan_use(module, &[], &after[..end]);
                    &after[end..]
                }
                (TokenTree::Ident(_), _) => {
                    let (path, after) = leading_path(rest);
                    if let ([name], [bang, TokenTree::Group(_), ..]) = (&path[..], after)
                        && is(bang, "!")
                    {
                        self.mentions
                            .insert((module.clone(), vec![format!("{name}!")]));
                    } else if path.len() > 1 {
                        self.mentions.insert((module.clone(), path));
                    }
                    after
                }
                (TokenTree::Group(group), _) => {
                    self.scan(src, module, group.stream());
                    after
                }
                _ => after,
            };
        }
    }

    fn scan_use(&mut self, module: &Segments, prefix: &[String], tree: &[TokenTree]) {
        let (own, rest) = leading_path(tree);
        let mut path = [prefix, &own].concat();
        if let Some(TokenTree::Group(group)) = rest.last() {
            let branches: Vec<_> = group.stream().into_iter().collect();
            for branch in branches
                .split(|token| is(token, ","))
                .filter(|branch| !branch.is_empty())
            {
                self.scan_use(module, &path, branch);
            }
            return;
        }
        path.pop_if(|last| last == "self");
        // A rename or a glob is the last token.
        let name = rest
            .last()
            .map(ToString::to_string)
            .or(path.last().cloned())
            .unwrap();
        // `use anyhow::anyhow` must not stand for itself.
        if path.first() != Some(&name) {
            self.aliases.insert((module.clone(), name), path.clone());
        }
        self.mentions.insert((module.clone(), path));
    }
}

fn lex(file: &Path) -> TokenStream {
    let text =
        std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    text.parse().unwrap()
}

fn is(token: &TokenTree, text: &str) -> bool {
    match token {
        TokenTree::Ident(word) => word == text,
        TokenTree::Punct(mark) => text.chars().eq([mark.as_char()]),
        _ => false,
    }
}

fn is_for_tests(attribute: &TokenStream) -> bool {
    let text = attribute.to_string().replace(' ', "");
    ["cfg(test)", "cfg(any(test,", "cfg(all(test,"]
        .iter()
        .any(|start| text.starts_with(start))
}

fn after_item(tokens: &[TokenTree]) -> &[TokenTree] {
    let ends = |token: &TokenTree| {
        is(token, ";")
            || matches!(token, TokenTree::Group(body) if body.delimiter() == Delimiter::Brace)
    };
    tokens
        .iter()
        .position(ends)
        .map_or(&[], |end| &tokens[end + 1..])
}

/// The names joined by `::` at the start, and what follows them.
fn leading_path(mut tokens: &[TokenTree]) -> (Segments, &[TokenTree]) {
    let mut path = Vec::new();
    while let [TokenTree::Ident(name), after @ ..] = tokens {
        path.push(name.to_string());
        match after {
            [a, b, next @ ..] if is(a, ":") && is(b, ":") => tokens = next,
            _ => return (path, after),
        }
    }
    (path, tokens)
}
