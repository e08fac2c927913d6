//! EKS's REST routes.

use axum::http::{Method, Uri};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use crate::aws::error::{Result, SimError};

/// A segment in braces is stored under each of its names. The cluster is `name` on the wire, and mostly
/// `clusterName` in the SDKs.
const ROUTES: [(&str, &str, &str); 19] = [
    ("ListClusters", "GET", "/clusters"),
    ("CreateCluster", "POST", "/clusters"),
    ("DeleteCluster", "DELETE", "/clusters/{name}"),
    ("UpdateClusterVersion", "POST", "/clusters/{name}/updates"),
    ("DescribeCluster", "GET", "/clusters/{name}"),
    ("ListUpdates", "GET", "/clusters/{name}/updates"),
    ("DescribeUpdate", "GET", "/clusters/{name}/updates/{updateId}"),
    ("ListNodegroups", "GET", "/clusters/{name,clusterName}/node-groups"),
    ("CreateNodegroup", "POST", "/clusters/{name,clusterName}/node-groups"),
    ("DescribeNodegroup", "GET", "/clusters/{name,clusterName}/node-groups/{nodegroupName}"),
    ("DeleteNodegroup", "DELETE", "/clusters/{name,clusterName}/node-groups/{nodegroupName}"),
    ("UpdateNodegroupVersion", "POST", "/clusters/{name,clusterName}/node-groups/{nodegroupName}/update-version"),
    ("UpdateNodegroupConfig", "POST", "/clusters/{name,clusterName}/node-groups/{nodegroupName}/update-config"),
    ("ListAccessEntries", "GET", "/clusters/{name,clusterName}/access-entries"),
    ("CreateAccessEntry", "POST", "/clusters/{name,clusterName}/access-entries"),
    ("DescribeAccessEntry", "GET", "/clusters/{name,clusterName}/access-entries/{principalArn}"),
    ("DeleteAccessEntry", "DELETE", "/clusters/{name,clusterName}/access-entries/{principalArn}"),
    ("TagResource", "POST", "/tags/{resourceArn}"),
    ("UntagResource", "DELETE", "/tags/{resourceArn}"),
];

/// The action, and the path, query and body parameters in one object.
pub fn decode(method: &Method, uri: &Uri, mut parameters: Map<String, Value>) -> Result<(String, Value)> {
    let mut routes = ROUTES.iter().filter(|(_, verb, _)| *verb == method.as_str());
    let (action, labels) = routes
        .find_map(|(action, _, pattern)| Some((*action, match_path(pattern, uri.path())?)))
        .ok_or_else(|| SimError::unknown_action(&format!("{method} {}", uri.path())))?;
    for (name, text) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
        let value = match name.as_ref() {
            "maxResults" => text.parse::<i64>().map_or_else(|_| text.as_ref().into(), Value::from),
            "tagKeys" | "include" => {
                let earlier = parameters.get(name.as_ref()).and_then(Value::as_array).into_iter().flatten();
                earlier.cloned().chain([text.into()]).collect()
            }
            _ => text.into(),
        };
        parameters.insert(name.into(), value);
    }
    parameters.extend(labels);
    Ok((action.into(), parameters.into()))
}

fn match_path(pattern: &str, path: &str) -> Option<Map<String, Value>> {
    let mut labels = Map::new();
    let mut segments = path.split('/');
    for expected in pattern.split('/') {
        let segment = segments.next()?;
        match expected.strip_prefix('{').and_then(|names| names.strip_suffix('}')) {
            Some(names) => {
                let text = percent_decode_str(segment).decode_utf8_lossy();
                labels.extend(names.split(',').map(|name| (name.into(), text.as_ref().into())));
            }
            None if expected == segment => {}
            None => return None,
        }
    }
    segments.next().is_none().then_some(labels)
}
