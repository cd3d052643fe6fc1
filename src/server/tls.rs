//! The server's certificate, which can be replaced while it runs.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::ArcSwap;
use rustls::server::WebPkiClientVerifier;
use rustls::{ServerConfig, ServerConnection};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::model::error::{Error, Result};
use crate::tls::{provider, read_certificates, read_key, roots, unusable};

/// A certificate chain and its key, for [`Listener::with_tls`](super::Listener::with_tls). Clones
/// share them.
#[derive(Clone)]
pub struct Tls {
    chain: PathBuf,
    key: PathBuf,
    client_ca: Option<PathBuf>,
    loaded: Arc<ArcSwap<Loaded>>,
}

struct Loaded {
    config: Arc<ServerConfig>,
    expires_at: Option<SystemTime>,
}

impl Tls {
    /// Reads two PEM files: the chain, with the server's own certificate first, and its private
    /// key.
    pub fn load(chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Result<Self> {
        let chain = chain.into();
        let key = key.into();
        Ok(Self {
            loaded: Arc::new(ArcSwap::from_pointee(read(&chain, &key, None)?)),
            client_ca: None,
            chain,
            key,
        })
    }

    /// Asks each client for a certificate from one of the CAs in this PEM file. A client that has one
    /// needs no secret if a user's `certificate` is a name in it, and others log in as before.
    pub fn with_client_ca(mut self, path: impl Into<PathBuf>) -> Result<Self> {
        self.client_ca = Some(path.into());
        self.reload().map(|()| self)
    }

    /// Reads the files again, for new connections to use. After an error the old certificate stays.
    pub fn reload(&self) -> Result<()> {
        read(&self.chain, &self.key, self.client_ca.as_deref())
            .map(|loaded| self.loaded.store(loaded.into()))
    }

    pub(super) fn session(&self) -> Result<ServerConnection, rustls::Error> {
        ServerConnection::new(self.loaded.load().config.clone())
    }

    /// When the server's own certificate expires. `None` if its dates cannot be read.
    pub(crate) fn expires_at(&self) -> Option<SystemTime> {
        self.loaded.load().expires_at
    }

    /// Describes the problem if the certificate has expired, or will expire soon.
    #[cfg(feature = "cli")]
    pub(crate) fn expiry_warning(&self) -> Option<String> {
        const EXPIRY_WARNING: std::time::Duration = std::time::Duration::from_secs(14 * 86_400);
        let expires_at = self.expires_at()?;
        let time = humantime::format_rfc3339_seconds(expires_at);
        let chain = self.chain.display();
        match expires_at.duration_since(SystemTime::now()) {
            Ok(left) if left > EXPIRY_WARNING => None,
            Ok(_) => Some(format!("the certificate in {chain} expires at {time}")),
            Err(_) => Some(format!(
                "the certificate in {chain} expired at {time}, so clients will refuse it"
            )),
        }
    }
}

fn read(chain: &Path, key: &Path, client_ca: Option<&Path>) -> Result<Loaded> {
    let secret = read_key(key)?;
    let certificates = read_certificates(chain)?;
    let own = Certificate::from_der(&certificates[0]).ok();
    let expires_at = own.map(|it| it.tbs_certificate.validity.not_after.to_system_time());
    let verifier = match client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            WebPkiClientVerifier::builder_with_provider(roots(Some(path))?.into(), provider())
                .allow_unauthenticated()
                .build()
                .map_err(|error| unusable(path, error))?
        }
    };
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder
        .expect("ring supports the default versions")
        .with_client_cert_verifier(verifier);
    let config = builder
        .with_single_cert(certificates, secret)
        .map_err(|error| {
            let chain = chain.display();
            let key = key.display();
            Error::invalid(format!(
                "cannot use {chain} with {key}: {error}; the key must belong to the first \
                 certificate"
            ))
        })?;
    Ok(Loaded {
        config: config.into(),
        expires_at,
    })
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("chain", &self.chain)
            .finish_non_exhaustive()
    }
}
