//! A scenario's writes to Kubernetes. An edit that a manifest can express is passed to `ekspool plan` first.

use super::{
    CLUSTER, CONTROL_PLANE, EKS_CONFIG, Kind, MACHINE_POOL, POOL, SECRET, TestEnvironment, merge_json,
    objects::to_json_result,
};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use sandbox::CommandOutput;
use serde_json::{Value, json};

const PREDICTED_KINDS: [Kind; 6] = [POOL, EKS_CONFIG, MACHINE_POOL, SECRET, CLUSTER, CONTROL_PLANE];
const REPLACE_ARGS: [&str; 4] = ["--method", "replace", "-f", "-"];

impl TestEnvironment {
    pub async fn try_create(&self, kind: Kind, name: &str, fields: Value) -> Result<Value, String> {
        let object = kind.build_object(name, fields);
        let create = async {
            to_json_result(
                self.get_api(kind)
                    .create(&PostParams::default(), &serde_json::from_value(object.clone()).unwrap())
                    .await,
            )
        };
        if !is_predicted_kind(kind) {
            self.close_predictions();
            return create.await;
        }
        self.apply_with_prediction(&REPLACE_ARGS, async || object.to_string(), create).await
    }

    pub async fn create(&self, kind: Kind, name: &str, fields: Value) -> Value {
        self.try_create(kind, name, fields).await.unwrap()
    }

    pub async fn try_patch(&self, kind: Kind, name: &str, patch: Value) -> Result<Value, String> {
        let (api, params, merge) = (self.get_api(kind), PatchParams::default(), Patch::Merge(&patch));
        if patch.get("status").is_some() {
            // A status patch simulates another controller, so no manifest expresses it.
            if kind != POOL {
                self.close_predictions();
            }
            return to_json_result(api.patch_status(name, &params, &merge).await);
        }
        self.apply_patch_with_prediction(kind, name, &patch, async {
            to_json_result(api.patch(name, &params, &merge).await)
        })
        .await
    }

    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Value {
        self.try_patch(kind, name, patch).await.unwrap()
    }

    pub async fn try_patch_pool_spec(&self, pool: &str, spec: Value) -> Result<Value, String> {
        self.try_patch(POOL, pool, json!({"spec": spec})).await
    }

    pub async fn patch_pool_spec(&self, pool: &str, spec: Value) {
        self.try_patch_pool_spec(pool, spec).await.unwrap();
    }

    /// Runs kubectl with `args`. `patch` is the equivalent merge patch, which is used for the prediction.
    pub async fn patch_with_kubectl(&self, kind: Kind, name: &str, patch: Value, args: &[&str]) -> CommandOutput {
        let edit = async {
            let output = self.run_kubectl_without_prediction(args, "").await;
            check_success(&output).map(|()| output)
        };
        self.apply_patch_with_prediction(kind, name, &patch, edit).await.unwrap()
    }

    /// Applies `patch` with kubectl and returns the admission warnings.
    pub async fn patch_and_get_warnings(&self, kind: Kind, name: &str, patch: Value) -> String {
        let args = ["patch", kind.name, name, "--type=merge", "-p", &patch.to_string()];
        self.patch_with_kubectl(kind, name, patch, &args).await.stderr
    }

    async fn apply_patch_with_prediction<T>(
        &self,
        kind: Kind,
        name: &str,
        patch: &Value,
        edit: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        // `ekspool plan` uses the caller's credentials, so it cannot predict the effect of `spec.identityRef`.
        if !is_predicted_kind(kind) || !patch["spec"]["identityRef"].is_null() {
            self.close_predictions();
            return edit.await;
        }
        let patched = async || merge_json(self.get(kind, name).await, patch.clone()).to_string();
        self.apply_with_prediction(&REPLACE_ARGS, patched, edit).await
    }

    /// Creates or replaces a Secret with bootstrap data.
    pub async fn apply_secret(&self, name: &str, value: &str) {
        let secret = SECRET.build_object(name, json!({"stringData": {"value": value}}));
        let params = PatchParams::apply("scenario").force();
        let apply = async { to_json_result(self.get_api(SECRET).patch(name, &params, &Patch::Apply(&secret)).await) };
        self.apply_with_prediction(&["-f", "-"], async || secret.to_string(), apply).await.unwrap();
    }

    pub async fn delete(&self, kind: Kind, name: &str) {
        self.assert_prediction(name).await;
        self.close_predictions();
        match self.get_api(kind).delete(name, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => {}
            other => drop(other.unwrap()),
        }
    }

    /// Deletes with kubectl, whose output contains the admission response. Does not wait for finalizers.
    pub async fn try_delete(&self, kind: Kind, name: &str) -> CommandOutput {
        self.assert_prediction(name).await;
        self.close_predictions();
        self.run_kubectl_without_prediction(&["delete", kind.name, name, "--wait=false"], "").await
    }

    pub async fn run_kubectl(&self, args: &[&str], stdin: &str) -> CommandOutput {
        let method = match args {
            [verb @ ("apply" | "replace"), "-f", files, ..] => ["--method", verb, "-f", files],
            ["get", ..] => return self.run_kubectl_without_prediction(args, stdin).await,
            _ if args.contains(&"--dry-run=server") => return self.run_kubectl_without_prediction(args, stdin).await,
            [_, kind, ..] if !["awsmmp", "eksconfig", "machinepool", "secret"].contains(kind) => {
                self.close_predictions();
                return self.run_kubectl_without_prediction(args, stdin).await;
            }
            _ => panic!("kubectl {args:?} is an edit: use patch_with_kubectl"),
        };
        let mut output = None;
        let edit = async { check_success(output.insert(self.run_kubectl_without_prediction(args, stdin).await)) };
        self.apply_with_prediction(&method, async || stdin.to_owned(), edit).await.ok();
        output.unwrap()
    }

    async fn run_kubectl_without_prediction(&self, args: &[&str], stdin: &str) -> CommandOutput {
        self.control_plane.run_kubectl(&[&["--namespace", &self.namespace], args].concat(), stdin).await.unwrap()
    }
}

/// Whether `ekspool plan` reads objects of `kind`, in any API version.
fn is_predicted_kind(kind: Kind) -> bool {
    PREDICTED_KINDS.iter().any(|predicted| (predicted.group, predicted.name) == (kind.group, kind.name))
}

fn check_success(output: &CommandOutput) -> Result<(), String> {
    if output.success { Ok(()) } else { Err(output.stderr.clone()) }
}
