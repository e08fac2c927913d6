//! Checks the file of additional certificate authorities. The AWS SDK ignores one that it cannot read.

use anyhow::{Context as _, ensure};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use std::path::PathBuf;

const FILE_VARIABLE: &str = "SSL_CERT_FILE";

pub fn check_ca_bundle() -> anyhow::Result<()> {
    let Some(path) = std::env::var_os(FILE_VARIABLE).map(PathBuf::from) else { return Ok(()) };
    let setting = format!("{FILE_VARIABLE} (Helm value caBundle)");
    let certificates = CertificateDer::pem_file_iter(&path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = certificates.with_context(|| format!("{setting}: cannot read {}", path.display()))?;
    let (valid_count, _) = RootCertStore::empty().add_parsable_certificates(certificates);
    ensure!(valid_count > 0, "{setting}: {} contains no PEM certificate", path.display());
    Ok(())
}
