//! The serving certificate: read from files, as cert-manager writes them, or self-signed and shared through a Secret.

use super::state::WebhookState;
use crate::k8s::client::build_patch_params;
use anyhow::{Context as _, bail};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, ResourceExt,
    api::{Patch, PostParams},
};
use rustls::{
    CertificateError, RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    sign::CertifiedKey,
};
use serde_json::json;
use std::path::Path;

/// Release 0.1.0 replaces a certificate that lacks this annotation or the next one.
const HOST_ANNOTATION: &str = "ekspool.dev/host";
/// Can only make a renewal earlier: it stays on the Secret when another issuer replaces the certificate.
const RENEW_AT_ANNOTATION: &str = "ekspool.dev/renew-at";
const VALIDITY: SignedDuration = SignedDuration::from_hours(24 * 365);
/// Less than the 30 days at which cert-manager renews by default, so that the two never renew the same certificate.
const FOREIGN_RENEWAL_MARGIN: SignedDuration = SignedDuration::from_hours(24 * 14);
/// How far `notBefore` is set into the past.
const CLOCK_SKEW_ALLOWANCE: SignedDuration = SignedDuration::from_hours(24);

/// All fields are PEM.
#[derive(Clone, PartialEq)]
pub struct ServingCertificate {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
    pub authority: Vec<u8>,
    /// The DNS name or IP address that the API server connects to.
    host: String,
}

impl ServingCertificate {
    /// Returns why the API server is certain to reject the certificate at `time`.
    ///
    /// Other verification errors do not count, because the API server accepts some chains that rustls rejects.
    pub fn find_defect(&self, time: Timestamp) -> Option<String> {
        let rustls::Error::InvalidCertificate(error) = self.verify(time).err()?.downcast().ok()? else { return None };
        match error {
            CertificateError::Expired | CertificateError::ExpiredContext { .. } => Some("has expired".into()),
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
                Some(format!("is not valid for host {}", self.host))
            }
            _ => None,
        }
    }

    /// Checks the chain, the host and the key as a client would at `time`.
    fn verify(&self, time: Timestamp) -> anyhow::Result<()> {
        let provider = std::sync::Arc::new(aws_lc_rs::default_provider());
        let chain = CertificateDer::pem_slice_iter(&self.certificate).collect::<Result<Vec<_>, _>>()?;
        let (leaf, intermediates) = chain.split_first().context("tls.crt contains no certificate")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&self.authority).flatten());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
        let time = UnixTime::since_unix_epoch(time.as_duration().unsigned_abs());
        verifier.verify_server_cert(leaf, intermediates, &ServerName::try_from(self.host.as_str())?, &[], time)?;
        CertifiedKey::from_der(chain, PrivateKeyDer::from_pem_slice(&self.key)?, &provider)?;
        Ok(())
    }
}

pub async fn load_certificate(state: &WebhookState) -> anyhow::Result<ServingCertificate> {
    let settings = &state.settings;
    let service_host = format!("{}.{}.svc", settings.format_service_name(), settings.operator_namespace);
    let url_host = settings.url.as_ref().and_then(|url| url.host());
    // A URL encloses an IPv6 address in brackets.
    let host = url_host.map_or(service_host.as_str(), |host| host.trim_matches(['[', ']']));
    if let Some(directory) = &settings.certificate_directory {
        return read_from_directory(directory, host);
    }
    let secret_name = format!("{}-webhook-tls", settings.name);
    let mut result = ensure_self_signed(state, &secret_name, host).await;
    if result.is_err() {
        // Replicas that start together race to write the Secret. The second attempt reads the one that was stored.
        result = ensure_self_signed(state, &secret_name, host).await;
    }
    result.with_context(|| {
        format!("cannot store the webhook certificate in Secret {}/{secret_name}", settings.operator_namespace)
    })
}

fn read_from_directory(directory: &Path, host: &str) -> anyhow::Result<ServingCertificate> {
    let read_file = |name| {
        let path = directory.join(name);
        std::fs::read(&path).with_context(|| format!("--webhook-cert-dir: cannot read {}", path.display()))
    };
    let loaded = ServingCertificate {
        certificate: read_file("tls.crt")?,
        key: read_file("tls.key")?,
        authority: read_file("ca.crt")?,
        host: host.to_owned(),
    };
    if let Some(defect) = loaded.find_defect(Timestamp::now()) {
        bail!("--webhook-cert-dir: the certificate in {} {defect}", directory.join("tls.crt").display());
    }
    Ok(loaded)
}

/// Returns the certificate in the Secret, after issuing one if it is missing or due for renewal.
async fn ensure_self_signed(state: &WebhookState, secret_name: &str, host: &str) -> anyhow::Result<ServingCertificate> {
    let api = Api::<Secret>::namespaced(state.client.0.clone(), &state.settings.operator_namespace);
    let now = Timestamp::now();
    let existing = api.get_opt(secret_name).await?;
    if let Some(certificate) = existing.as_ref().and_then(|secret| read_if_current(secret, host, now)) {
        return Ok(certificate);
    }
    let issued = issue_self_signed(host, now)?;
    let mut secret = json!({
        "metadata": {
            "name": secret_name,
            "resourceVersion": existing.as_ref().and_then(ResourceExt::resource_version),
            "annotations": {HOST_ANNOTATION: host, RENEW_AT_ANNOTATION: now.checked_add(VALIDITY / 2)?},
        },
        "type": "kubernetes.io/tls",
        "data": {"tls.crt": ByteString(issued.certificate.clone()), "tls.key": ByteString(issued.key.clone())},
    });
    match existing {
        Some(_) => {
            // Another issuer's authority does not apply to the new certificate.
            secret["data"]["ca.crt"] = serde_json::Value::Null;
            api.patch(secret_name, &build_patch_params(), &Patch::Merge(secret)).await?
        }
        None => api.create(&PostParams::default(), &serde_json::from_value(secret)?).await?,
    };
    Ok(issued)
}

/// `None` if the certificate in `secret` is invalid, is not for `host`, or is due for renewal at `now`.
///
/// cert-manager writes the same Secret, and its certificate remains there after it is disabled.
fn read_if_current(secret: &Secret, host: &str, now: Timestamp) -> Option<ServingCertificate> {
    let read_key = |name| Some(secret.data.as_ref()?.get(name)?.0.clone());
    let (certificate, key) = (read_key("tls.crt")?, read_key("tls.key")?);
    let renew_at = secret.annotations().get(RENEW_AT_ANNOTATION).and_then(|text| text.parse::<Timestamp>().ok());
    let (authority, renewal_margin) = match read_key("ca.crt").filter(|authority| !authority.is_empty()) {
        Some(authority) => (authority, FOREIGN_RENEWAL_MARGIN),
        None => (certificate.clone(), VALIDITY / 2),
    };
    let stored = ServingCertificate { certificate, key, authority, host: host.to_owned() };
    let is_renewal_requested = renew_at.is_some_and(|renew_at| renew_at <= now);
    let is_valid_for_margin = stored.verify(now.checked_add(renewal_margin).ok()?).is_ok();
    (is_valid_for_margin && !is_renewal_requested).then_some(stored)
}

fn issue_self_signed(host: &str, now: Timestamp) -> anyhow::Result<ServingCertificate> {
    let to_date = |timestamp: Timestamp| {
        let date = timestamp.to_zoned(TimeZone::UTC).date();
        rcgen::date_time_ymd(date.year().into(), date.month().unsigned_abs(), date.day().unsigned_abs())
    };
    let mut params = rcgen::CertificateParams::new([host.to_owned()])?;
    params.not_before = to_date(now.checked_sub(CLOCK_SKEW_ALLOWANCE)?);
    params.not_after = to_date(now.checked_add(VALIDITY)?);
    let key = rcgen::KeyPair::generate()?;
    let certificate = params.self_signed(&key)?.pem().into_bytes();
    let key = key.serialize_pem().into_bytes();
    Ok(ServingCertificate { authority: certificate.clone(), certificate, key, host: host.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "ekspool-webhook.ekspool-system.svc";

    fn get_day(index: i64) -> Timestamp {
        "2030-01-01T12:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_hours(24 * index)
    }

    fn build_secret(certificate: &[u8], key: &[u8], authority: &[u8]) -> Secret {
        let data = [("tls.crt", certificate), ("tls.key", key), ("ca.crt", authority)];
        let data = data.map(|(name, value)| (name.to_owned(), ByteString(value.to_vec())));
        Secret { data: Some(data.into()), ..Secret::default() }
    }

    #[test]
    fn renewal_depends_on_the_certificate() {
        let [issued, other] = [HOST; 2].map(|host| issue_self_signed(host, get_day(0)).unwrap());
        let self_signed = build_secret(&issued.certificate, &issued.key, b"");
        let with_authority = build_secret(&issued.certificate, &issued.key, &issued.authority);
        for (description, secret, host, day, is_current) in [
            ("first half of the validity", &self_signed, HOST, 180, true),
            ("second half of the validity", &self_signed, HOST, 184, false),
            ("other host", &self_signed, "other.svc", 0, false),
            ("other issuer, 15 days left", &with_authority, HOST, 349, true),
            ("other issuer, 13 days left", &with_authority, HOST, 352, false),
            ("other key", &build_secret(&issued.certificate, &other.key, b""), HOST, 0, false),
            ("other authority", &build_secret(&issued.certificate, &issued.key, &other.authority), HOST, 0, false),
            ("not PEM", &build_secret(b"text", b"text", b""), HOST, 0, false),
        ] {
            assert_eq!(read_if_current(secret, host, get_day(day)).is_some(), is_current, "{description}");
        }
    }

    #[test]
    fn expiry_and_another_host_are_defects() {
        let issued = issue_self_signed(HOST, get_day(0)).unwrap();
        assert_eq!(issued.find_defect(get_day(364)), None);
        assert_eq!(issued.find_defect(get_day(366)).unwrap(), "has expired");
        let misnamed = ServingCertificate { host: "other.svc".into(), ..issued };
        assert_eq!(misnamed.find_defect(get_day(0)).unwrap(), "is not valid for host other.svc");
    }
}
