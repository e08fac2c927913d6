//! Enforces the architecture: a module imports only from lower layers, and `api` and `controller` have no import cycles.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

/// From the lowest to the highest. Modules of the same layer must not import each other.
const LAYERS: [&[&str]; 11] = [
    &["util"],
    &["api"],
    &["userdata"],
    &["model"],
    &["validation"],
    &["plan", "runtime", "k8s", "aws", "workload"],
    &["admission", "resolve"],
    &["observe"],
    &["controller", "webhook"],
    &["operator"],
    &["cli"],
];
const ACYCLIC_MODULES: [&str; 2] = ["api", "controller"];

/// A path from the crate root, such as `["api", "kind", "Kind"]`.
type ItemPath = Vec<String>;

#[derive(Default)]
struct SourceFile {
    /// Every path that the file's code or its `use` declarations name, except for re-exports.
    imports: BTreeSet<ItemPath>,
    reexports: BTreeSet<ItemPath>,
}

/// The source files, by module path.
struct SourceTree(BTreeMap<ItemPath, SourceFile>);

impl SourceTree {
    fn read() -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let mut sources = Vec::new();
        for entry in walkdir::WalkDir::new(&root) {
            let path = entry.unwrap().into_path();
            if let Some(name) = path.strip_prefix(&root).unwrap().to_str().unwrap().strip_suffix(".rs")
                && !["lib", "main"].contains(&name)
            {
                sources.push((name.trim_end_matches("/mod").to_owned(), std::fs::read_to_string(&path).unwrap()));
            }
        }
        Self::parse(&sources)
    }

    /// Each source is a module path with `/` as the separator, and the file's text.
    fn parse(sources: &[(impl AsRef<str>, impl AsRef<str>)]) -> Self {
        let to_module_path = |name: &str| name.split('/').map(String::from).collect::<ItemPath>();
        let modules: BTreeSet<_> = sources.iter().map(|(name, _)| to_module_path(name.as_ref())).collect();
        let mut files = BTreeMap::new();
        for (name, text) in sources {
            let (module, mut file) = (to_module_path(name.as_ref()), SourceFile::default());
            collect_paths(text.as_ref().parse().unwrap(), &module, &modules, &mut file);
            files.insert(module, file);
        }
        Self(files)
    }

    /// The file that defines `path`, after following re-exports.
    fn find_defining_file(&self, path: &[String]) -> Option<&ItemPath> {
        let (module, file) = (1..=path.len()).rev().find_map(|length| self.0.get_key_value(&path[..length]))?;
        let item_name = path.get(module.len());
        match file.reexports.iter().find(|target| target.last() == item_name && !target.starts_with(path)) {
            Some(target) => self.find_defining_file(target),
            None => Some(module),
        }
    }

    fn find_upward_imports(&self) -> Vec<String> {
        let get_layer = |name: &str| LAYERS.iter().position(|layer| layer.contains(&name));
        let mut violations = Vec::new();
        for (module, file) in &self.0 {
            let layer = get_layer(&module[0]).unwrap_or_else(|| panic!("add module {} to LAYERS", module[0]));
            for path in file.imports.union(&file.reexports) {
                if let Some(target) = path.first()
                    && *target != module[0]
                    && get_layer(target).is_some_and(|target_layer| target_layer >= layer)
                {
                    violations.push(format!("{} imports {}", module.join("::"), path.join("::")));
                }
            }
        }
        violations
    }

    /// The imports between files of `top_module` that are part of a cycle.
    fn find_cyclic_imports(&self, top_module: &str) -> Vec<String> {
        let mut edges = BTreeSet::new();
        for (module, file) in self.0.iter().filter(|(module, _)| module[0] == top_module) {
            let targets = file.imports.iter().filter_map(|path| self.find_defining_file(path));
            edges.extend(targets.filter(|target| *target != module).map(|target| (module, target)));
        }
        // What remains after repeatedly removing the edges that start or end a chain has a cycle.
        loop {
            let (sources, targets): (BTreeSet<_>, BTreeSet<_>) = edges.iter().copied().unzip();
            let edge_count = edges.len();
            edges.retain(|(source, target)| targets.contains(source) && sources.contains(target));
            if edges.len() == edge_count {
                break;
            }
        }
        edges.iter().map(|(source, target)| format!("{} imports {}", source.join("::"), target.join("::"))).collect()
    }
}

/// Adds the crate-internal paths in `tokens`, which are in `module`, to `file`. This includes macro arguments.
fn collect_paths(tokens: TokenStream, module: &[String], modules: &BTreeSet<ItemPath>, file: &mut SourceFile) {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let mut index = 0;
    while index < tokens.len() {
        let (preceding, remaining) = tokens.split_at(index);
        if let [TokenTree::Group(group), ..] = remaining {
            let mut scope = module.to_vec();
            if let [.., keyword, name] = preceding
                && is_word(keyword, "mod")
            {
                scope.push(name.to_string());
            }
            collect_paths(group.stream(), &scope, modules, file);
        } else if let [TokenTree::Ident(_), rest @ ..] = remaining
            && starts_with_separator(rest)
        {
            let (paths, token_count) = parse_path_tree(remaining);
            let destination = if ends_with_public_use(preceding) { &mut file.reexports } else { &mut file.imports };
            destination.extend(paths.iter().filter_map(|path| resolve_path(path, module, modules)));
            index += token_count;
            continue;
        }
        index += 1;
    }
}

/// Expands `a::{b, c::d}` to `a::b` and `a::c::d`, and returns the number of tokens that it spans.
fn parse_path_tree(tokens: &[TokenTree]) -> (Vec<ItemPath>, usize) {
    match tokens {
        [TokenTree::Ident(name), rest @ ..] if starts_with_separator(rest) => {
            let (mut paths, token_count) = parse_path_tree(&rest[2..]);
            paths.iter_mut().for_each(|path| path.insert(0, name.to_string()));
            (paths, 3 + token_count)
        }
        [TokenTree::Ident(name), ..] => (vec![vec![name.to_string()]], 1),
        [TokenTree::Group(group), ..] if group.delimiter() == Delimiter::Brace => {
            let tokens: Vec<_> = group.stream().into_iter().collect();
            let items = tokens.split(|token| is_word(token, ",")).filter(|item| !item.is_empty());
            (items.flat_map(|item| parse_path_tree(item).0).collect(), 1)
        }
        _ => (vec![Vec::new()], 0),
    }
}

/// Makes `path`, which is written in `module`, absolute. `None` if it starts with a type or another crate.
fn resolve_path(path: &[String], module: &[String], modules: &BTreeSet<ItemPath>) -> Option<ItemPath> {
    let is_child_module = modules.contains(&[module, &path[..1]].concat());
    if !is_child_module && !["crate", "super", "self"].contains(&path[0].as_str()) {
        return None;
    }
    let mut resolved = module.to_vec();
    for segment in path {
        match segment.as_str() {
            "crate" => resolved.clear(),
            "super" => drop(resolved.pop()),
            "self" => {}
            name => resolved.push(name.to_owned()),
        }
    }
    Some(resolved)
}

fn is_word(token: &TokenTree, word: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == word
}

fn starts_with_separator(tokens: &[TokenTree]) -> bool {
    matches!(tokens, [first, second, ..] if is_word(first, ":") && is_word(second, ":"))
}

fn ends_with_public_use(tokens: &[TokenTree]) -> bool {
    match tokens {
        [.., visibility, TokenTree::Group(_), keyword] | [.., visibility, keyword] => {
            is_word(visibility, "pub") && is_word(keyword, "use")
        }
        _ => false,
    }
}

#[test]
fn modules_import_only_from_lower_layers() {
    let violations = SourceTree::read().find_upward_imports();
    assert!(violations.is_empty(), "imports from the same or a higher layer:\n{}", violations.join("\n"));
}

#[test]
fn api_and_controller_have_no_import_cycles() {
    let tree = SourceTree::read();
    let violations = ACYCLIC_MODULES.map(|module| tree.find_cyclic_imports(module)).concat();
    assert!(violations.is_empty(), "imports that form a cycle:\n{}", violations.join("\n"));
}

#[test]
fn upward_imports_are_found_in_every_syntactic_form() {
    let tree = SourceTree::parse(&[
        ("api/kind", "use crate::{util::text, model::{self, ami::Image}}; // crate::cli"),
        ("aws", "fn read() { assert!(super::k8s::is_ready()); } mod tests { use super::plan; }"),
        ("plan", "pub use crate::cli::*;"),
    ]);
    let expected = [
        "api::kind imports model",
        "api::kind imports model::ami::Image",
        "aws imports k8s::is_ready",
        "plan imports cli",
    ];
    assert_eq!(tree.find_upward_imports(), expected);
}

#[test]
fn cycles_are_found_through_reexports() {
    let tree = SourceTree::parse(&[
        ("controller", "pub use context::Context;"),
        ("controller/context", "use super::owner::Notifier;"),
        ("controller/owner", "use super::Context;"),
        ("controller/pool", "use super::{Context, owner};"),
    ]);
    let expected = ["controller::context imports controller::owner", "controller::owner imports controller::context"];
    assert_eq!(tree.find_cyclic_imports("controller"), expected);
}
