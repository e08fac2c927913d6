//! The flags that select the manifests to plan and the live objects to prune, with kubectl's semantics.

use crate::cli::{dry_run::PruneScope, manifest::Document, object_name::is_valid_namespace, selector::parse_selector};
use anyhow::ensure;
use kube::core::{Selector, SelectorExt};
use std::collections::BTreeMap;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("prune_selection").args(["selector", "all"])))]
pub struct ScopeArgs {
    /// Label selector, such as team=web. Objects that do not match it are neither planned nor pruned
    #[arg(short = 'l', long, value_parser = parse_selector)]
    selector: Option<Selector>,
    /// Also plan the deletion of the pools, MachinePools and Clusters that were applied earlier and are not in the
    /// manifests. Requires --selector or --all
    #[arg(long, requires = "prune_selection")]
    prune: bool,
    /// Prune objects regardless of their labels
    #[arg(long, requires = "prune")]
    all: bool,
    /// Prune in all namespaces [default: the namespaces of the manifests, and --namespace]
    #[arg(short = 'A', long, requires = "prune")]
    all_namespaces: bool,
}

impl ScopeArgs {
    pub fn select_documents(&self, mut documents: Vec<Document>) -> anyhow::Result<Vec<Document>> {
        if let Some(selector) = &self.selector {
            documents.retain(|document| selector.matches(&read_labels(document)));
            ensure!(!documents.is_empty(), "no object in the manifests matches --selector {selector}");
        }
        Ok(documents)
    }

    /// `None` without `--prune`. `namespace` is the value of `--namespace`.
    pub fn build_prune_scope(&self, documents: &[Document], namespace: Option<&str>) -> Option<PruneScope> {
        let namespaces = documents.iter().filter_map(Document::namespace).filter(|name| is_valid_namespace(name));
        self.prune.then(|| PruneScope {
            extra_namespaces: namespaces.chain(namespace).map(str::to_owned).collect(),
            has_all_namespaces: self.all_namespaces,
            selector: self.selector.clone().unwrap_or_default(),
        })
    }
}

/// A value that is not a string is compared as text, so that its object is still selected and its error reported.
fn read_labels(document: &Document) -> BTreeMap<String, String> {
    let labels = document.value["metadata"]["labels"].as_object().into_iter().flatten();
    labels.map(|(key, value)| (key.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned))).collect()
}
