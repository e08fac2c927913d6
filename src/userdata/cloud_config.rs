//! The fields of an EKSConfig that cloud-init applies.

use serde_json::{Map, Value, json};

use super::{
    Diagnostic, ERROR, SecretValues,
    data::encode_base64,
    mime::{self, NewPart},
};
use crate::{
    api::eksconfig_spec::{EksConfigSpec, File, FileEncoding, Filesystem, Partition, SecretSource, User},
    util::yaml,
};

const POST_BOOTSTRAP_SCRIPT: &str = "/etc/ekspool/post-bootstrap.sh";

/// The `#cloud-config` part, unless there is nothing for cloud-init to do.
pub(super) fn build_part(spec: &EksConfigSpec, secrets: &SecretValues) -> Result<Option<NewPart>, Diagnostic> {
    let files = spec.files.iter().flatten().enumerate().map(|(index, entry)| build_file(index, entry, secrets));
    let mut files = files.collect::<Result<Vec<_>, _>>()?;
    let users = spec.users.iter().flatten().enumerate().map(|(index, entry)| build_user(index, entry, secrets));
    let mut users = users.collect::<Result<Vec<_>, _>>()?;
    if !users.is_empty() {
        // Otherwise the list would replace ec2-user, and with it the template's SSH key.
        users.insert(0, json!("default"));
    }

    let mut commands = spec.pre_bootstrap_commands.clone().unwrap_or_default();
    if let Some(post) = spec.post_bootstrap_commands.as_ref().filter(|post| !post.is_empty()) {
        files.push(build_post_bootstrap_script(post));
        // kubelet starts only once cloud-init has ended, so the wait must happen outside it. The unit is queued
        // first, where no `exit` of the user's can skip it.
        let unit = "--unit=ekspool-post-bootstrap --property=After=nodeadm-run.service";
        commands.insert(0, format!("systemd-run --no-block {unit} {POST_BOOTSTRAP_SCRIPT}"));
    }

    let disks = spec.disk_setup.clone().unwrap_or_default();
    let config = remove_unset(json!({
        "write_files": files,
        "runcmd": commands,
        "users": users,
        "ntp": spec.ntp,
        "disk_setup": disks.partitions.iter().flatten().map(build_partition).collect::<Map<_, _>>(),
        "fs_setup": disks.filesystems.iter().flatten().map(build_filesystem).collect::<Vec<_>>(),
        "mounts": spec.mounts,
    }));
    let write = |config| format!("#cloud-config\n{}", yaml::write(&Value::Object(config), 0));
    Ok((!config.is_empty()).then(|| NewPart::unnamed(mime::CLOUD_CONFIG, write(config))))
}

fn build_post_bootstrap_script(commands: &[String]) -> Value {
    let wait = "until systemctl is-active --quiet kubelet; do sleep 1; done";
    let content = format!("#!/bin/bash\n{wait}\n{}\n", commands.join("\n"));
    json!({"path": POST_BOOTSTRAP_SCRIPT, "permissions": "0700", "content": content})
}

fn build_file(index: usize, file: &File, secrets: &SecretValues) -> Result<Value, Diagnostic> {
    let bytes = match &file.content_from {
        Some(source) => get_secret_value(source, secrets)
            .map_err(|diagnostic| diagnostic.with_field(format!("files[{index}].contentFrom")))?,
        None => file.content.as_deref().unwrap_or_default().as_bytes(),
    };
    let (content, encoding) = match (str::from_utf8(bytes), file.encoding) {
        (_, Some(FileEncoding::Gzip)) => (encode_base64(bytes), Some(FileEncoding::GzipBase64)),
        (Ok(text), encoding) => (text.to_owned(), encoding),
        (Err(_), None) => (encode_base64(bytes), Some(FileEncoding::Base64)),
        (Err(_), Some(_)) => {
            let error = ERROR.with_message("is base64, but the Secret's value is binary: remove `encoding`");
            return Err(error.with_field(format!("files[{index}].encoding")));
        }
    };
    Ok(json!({
        "path": file.path,
        "owner": file.owner,
        "permissions": file.permissions,
        "append": file.append,
        "encoding": encoding,
        "content": content,
    }))
}

fn build_user(index: usize, user: &User, secrets: &SecretValues) -> Result<Value, Diagnostic> {
    let read_hash = |source| {
        let hash = str::from_utf8(get_secret_value(source, secrets)?).map(str::trim);
        hash.map_err(|_| {
            ERROR.with_message("refers to a Secret value that is not UTF-8 text: store the password hash in it")
        })
    };
    let passwd = match &user.passwd_from {
        Some(source) => {
            Some(read_hash(source).map_err(|diagnostic| diagnostic.with_field(format!("users[{index}].passwdFrom")))?)
        }
        None => user.passwd.as_deref(),
    };
    Ok(json!({
        "name": user.name,
        "gecos": user.gecos,
        "groups": user.groups,
        "homedir": user.home_dir,
        "inactive": user.inactive,
        "shell": user.shell,
        "passwd": passwd,
        "primary_group": user.primary_group,
        "lock_passwd": user.lock_password,
        // For cloud-init, false means no rule. As a string it would be written into sudoers.
        "sudo": user.sudo.as_ref().filter(|rule| !rule.eq_ignore_ascii_case("false")),
        "ssh_authorized_keys": user.ssh_authorized_keys,
    }))
}

fn build_partition(partition: &Partition) -> (String, Value) {
    let Partition { device, layout, overwrite, table_type } = partition;
    (device.clone(), json!({"layout": layout, "overwrite": overwrite, "table_type": table_type}))
}

fn build_filesystem(filesystem: &Filesystem) -> Value {
    json!({
        "device": filesystem.device,
        "filesystem": filesystem.filesystem,
        "label": Some(&filesystem.label).filter(|label| *label != "None"),
        "partition": filesystem.partition,
        "overwrite": filesystem.overwrite,
        "extra_opts": filesystem.extra_opts,
    })
}

pub(super) fn get_secret_id(source: &SecretSource) -> (String, String) {
    (source.secret.name.clone(), source.secret.key.clone())
}

fn get_secret_value<'a>(source: &SecretSource, secrets: &'a SecretValues) -> Result<&'a [u8], Diagnostic> {
    let id = get_secret_id(source);
    let missing = || ERROR.with_message(format!("needs key {} of Secret {}: create it in this namespace", id.1, id.0));
    secrets.get(&id).map(Vec::as_slice).ok_or_else(missing)
}

/// The entries of a mapping, without those that are null or empty at any depth.
pub(super) fn remove_unset(mut mapping: Value) -> Map<String, Value> {
    prune(&mut mapping);
    if let Value::Object(entries) = mapping { entries } else { Map::new() }
}

/// Returns whether anything is left. List items are kept, since their position can matter.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Bool(_) | Value::Number(_) => true,
        Value::Array(items) => {
            for item in items.iter_mut() {
                prune(item);
            }
            !items.is_empty()
        }
        Value::Object(entries) => {
            entries.retain(|_, value| prune(value));
            !entries.is_empty()
        }
    }
}
