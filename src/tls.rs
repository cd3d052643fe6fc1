//! What the server, the client and the relay all ask of rustls.

use rustls::pki_types::PrivateKeyDer;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::model::error::{Error, Result};
use crate::text;

pub fn provider() -> Arc<CryptoProvider> {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but needs no more than a C compiler to build"
    )]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Every certificate of a PEM file, which must have one.
pub fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = read_pem(file)?;
    if certificates.is_empty() {
        Err(unusable(file, "it contains no certificate"))
    } else {
        Ok(certificates)
    }
}

/// The sections of one kind in a PEM file, as any editor may have saved it.
pub fn read_pem<T: PemObject>(file: &Path) -> Result<Vec<T>> {
    let mut pem = Vec::new();
    File::open(file)
        .and_then(|input| text::decode(input).read_to_end(&mut pem))
        .map_err(|error| unusable(file, error))?;
    // The parser's own message may quote a line, and that may be part of a key.
    T::pem_slice_iter(&pem)
        .collect::<Result<_, _>>()
        .map_err(|_| unusable(file, "a section of it is malformed"))
}

pub fn unusable(file: &Path, cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!(
        "cannot use {}: {cause}; provide a PEM file that this user can read",
        file.display()
    ))
}

/// The CAs of a file, or else the system's.
pub fn authorities(file: Option<&Path>) -> Result<Vec<CertificateDer<'static>>> {
    file.map_or_else(
        || Ok(rustls_native_certs::load_native_certs().certs),
        read_certificates,
    )
}

pub fn roots(file: Option<&Path>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    match (roots.add_parsable_certificates(authorities(file)?), file) {
        ((_, 1..), Some(file)) => Err(unusable(file, "one of its certificates is malformed")),
        _ => Ok(roots),
    }
}

pub fn client_config(
    file: Option<&Path>,
    own: Option<&(PathBuf, PathBuf)>,
) -> Result<ClientConfig> {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.expect("ring supports the default versions");
    let builder = builder.with_root_certificates(roots(file)?);
    let Some((chain, key)) = own else {
        return Ok(builder.with_no_client_auth());
    };
    let config = builder.with_client_auth_cert(read_certificates(chain)?, read_key(key)?);
    config.map_err(|error| unusable(key, error))
}

pub fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let key = read_pem(path)?.pop();
    key.ok_or_else(|| unusable(path, "it contains no unencrypted private key"))
}
