//! Selects and lists the pools that `ekspool status` shows without a name.

use crate::{
    api::{kind::Kind, names, object::Pool},
    cli::{
        connection::{AllNamespacesArgs, KubeSession},
        selector::parse_selector,
    },
    util::json::get_non_empty,
};
use anyhow::Context;
use kube::core::Selector;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Map, Value};

#[derive(clap::Args)]
pub struct SelectionArgs {
    #[command(flatten)]
    pub scope: AllNamespacesArgs,
    /// Label selector, such as environment=production
    #[arg(short = 'l', long, value_parser = parse_selector)]
    pub selector: Option<Selector>,
    /// Only the pools of this EKS cluster or Cluster API Cluster
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub cluster: Option<String>,
}

impl SelectionArgs {
    /// Unset for all namespaces.
    pub fn get_namespace<'a>(&self, session: &'a KubeSession) -> Option<&'a str> {
        (!self.scope.all_namespaces).then_some(session.namespace.as_str())
    }

    pub fn matches_cluster(&self, pool: &Pool) -> bool {
        let Some(cluster) = self.cluster.as_deref() else { return true };
        let location = pool.binding().map(|binding| &binding.location);
        let pool_clusters = [
            location.map(|location| location.cluster.as_str()),
            location.and_then(|location| location.capi_cluster.as_deref()),
            get_non_empty(&pool.spec.eks_cluster_name),
            pool.meta.label(names::CLUSTER_LABEL),
        ];
        pool_clusters.contains(&Some(cluster))
    }

    pub async fn list_pools(&self, session: &KubeSession) -> anyhow::Result<Vec<Pool>> {
        self.list_decoded(session, |object: Value| Pool::from_json(Kind::Pool, &object)).await
    }

    /// The pools have no `spec.providerIDList` and no `status.history`.
    pub async fn list_pools_for_table(&self, session: &KubeSession) -> anyhow::Result<Vec<Pool>> {
        self.list_decoded(session, ListedPool::into_pool).await
    }

    async fn list_decoded<Item: Clone + DeserializeOwned>(
        &self,
        session: &KubeSession,
        into_pool: impl Fn(Item) -> Pool,
    ) -> anyhow::Result<Vec<Pool>> {
        let namespace = self.get_namespace(session).unwrap_or_default();
        let selector = self.selector.clone().unwrap_or_default();
        let convert = |item| Some(into_pool(item)).filter(|pool| self.matches_cluster(pool));
        session.client.list_selected(Kind::Pool, namespace, &selector, convert).await.context("cannot list pools")
    }

    pub fn describe_empty_result(&self, session: &KubeSession) -> String {
        let namespace = self.get_namespace(session).map(|namespace| format!(" in namespace {namespace}"));
        let cluster = self.cluster.as_ref().map(|cluster| format!(" for cluster {cluster}"));
        let selector = self.selector.as_ref().map(|selector| format!(" with labels {selector}"));
        let scope: String = [namespace, cluster, selector].into_iter().flatten().collect();
        format!("No pools found{scope}.")
    }
}

/// A pool whose largest fields are skipped during decoding, because the table does not show them.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ListedPool {
    metadata: ListedFields,
    spec: ListedFields,
    status: ListedFields,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ListedFields {
    #[serde(rename = "managedFields", alias = "providerIDList", alias = "history")]
    _skipped: IgnoredAny,
    #[serde(flatten)]
    decoded: Map<String, Value>,
}

impl ListedPool {
    fn into_pool(self) -> Pool {
        let fields = [("metadata", self.metadata), ("spec", self.spec), ("status", self.status)];
        let fields = fields.map(|(name, section)| (name, Value::Object(section.decoded)));
        Pool::from_json(Kind::Pool, &Value::from_iter(fields))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::client::ApiClient;
    use axum::{Json, Router, extract::Query};
    use serde_json::json;
    use std::collections::HashMap;

    #[tokio::test]
    async fn every_page_is_requested_with_the_selector() {
        let service = Router::new().fallback(|Query(query): Query<HashMap<String, String>>| {
            let page_index: usize = query.get("continue").map_or(0, |token| token.parse().unwrap());
            let token = if page_index < 2 { (page_index + 1).to_string() } else { String::new() };
            let pool = json!({"metadata": {"name": format!("{}-{page_index}", query["labelSelector"])}});
            std::future::ready(Json(json!({"metadata": {"continue": token}, "items": [pool]})))
        });
        let session =
            KubeSession { client: ApiClient(kube::Client::new(service, "default")), namespace: "default".into() };
        let scope = AllNamespacesArgs { all_namespaces: true };
        let selection = SelectionArgs { scope, selector: parse_selector("web").ok(), cluster: None };
        let pools = selection.list_pools_for_table(&session).await.unwrap();
        assert_eq!(pools.iter().map(|pool| &pool.key.name).collect::<Vec<_>>(), ["web-0", "web-1", "web-2"]);
    }

    #[test]
    fn listed_pool_lacks_only_the_skipped_fields() {
        let metadata = json!({"name": "web", "generation": 2, "labels": {"a": "b"}, "managedFields": [{}]});
        let spec = json!({"eksClusterName": "demo", "scaling": {"minSize": 1}, "providerIDList": ["aws:///a/i-1"]});
        let status = json!({"ready": true, "replicas": "many", "history": [{}]});
        let object = json!({"metadata": metadata, "spec": spec, "status": status});
        let mut expected = Pool::from_json(Kind::Pool, &object);
        // This is derived from `managedFields`.
        expected.meta.is_size_set_by_scale = false;
        expected.spec.provider_id_list.clear();
        expected.status.history.clear();
        assert_eq!(serde_json::from_str::<ListedPool>(&object.to_string()).unwrap().into_pool(), expected);
    }
}
