//! `sslmode` and `sslrootcert`. They work as in libpq, except that the default for a remote host is
//! `verify-full`.

use std::path::PathBuf;
use std::sync::Arc;

use postgres::config::SslMode;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::certificate::BasicCertificate;
use crate::{Error, Result, tls};

#[derive(Clone)]
pub struct Tls {
    negotiation: SslMode,
    check: Check,
}

/// How the server's certificate is verified.
#[derive(Clone)]
enum Check {
    Nothing,
    /// A CA in this file must have issued it.
    Issuer(PathBuf),
    /// It must also match the host name. With no file, the system's CAs are used.
    IssuerAndName(Option<PathBuf>),
}

impl Tls {
    pub fn new(mode: Option<&str>, roots: Option<&str>, is_local: bool) -> Result<Self> {
        let mode = mode.unwrap_or(if is_local && roots.is_none() {
            "prefer"
        } else {
            "verify-full"
        });
        let (negotiation, check) = match (mode, roots) {
            ("disable", _) => (SslMode::Disable, Check::Nothing),
            ("verify-full", None | Some("system")) => {
                (SslMode::Require, Check::IssuerAndName(None))
            }
            ("verify-full", Some(file)) => {
                (SslMode::Require, Check::IssuerAndName(Some(file.into())))
            }
            // Anyone can get a certificate from a public CA, so it proves nothing unless the name
            // is checked.
            ("prefer" | "require" | "verify-ca", Some("system")) | ("verify-ca", None) => {
                let advice =
                    "use sslmode=verify-full, or give the server's own CA as sslrootcert=FILE";
                return Err(Error::invalid(format!(
                    "sslmode={mode} cannot rely on the system's CAs; {advice}"
                )));
            }
            ("require" | "verify-ca", Some(file)) => (SslMode::Require, Check::Issuer(file.into())),
            ("prefer", Some(file)) => (SslMode::Prefer, Check::Issuer(file.into())),
            ("require", None) => (SslMode::Require, Check::Nothing),
            ("prefer", None) => (SslMode::Prefer, Check::Nothing),
            _ => {
                return Err(Error::invalid(
                    "sslmode must be disable, prefer, require, verify-ca or verify-full",
                ));
            }
        };
        if !is_local && matches!(mode, "prefer" | "require") && roots.is_none() {
            tracing::warn!(
                "sslmode={mode} does not verify the server's identity; use sslmode=verify-full"
            );
        }
        Ok(Self { negotiation, check })
    }

    pub fn negotiation(&self) -> SslMode {
        self.negotiation
    }

    /// The CAs are read each time, so that one can be replaced under a running relay.
    pub fn connector(&self) -> Result<MakeRustlsConnect> {
        let provider = tls::provider();
        let algorithms = provider.signature_verification_algorithms;
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.expect("ring supports the default versions");
        let any_name = |roots| Arc::new(AnyName { roots, algorithms });
        let builder = match &self.check {
            Check::Nothing => builder
                .dangerous()
                .with_custom_certificate_verifier(any_name(None)),
            Check::Issuer(file) => builder
                .dangerous()
                .with_custom_certificate_verifier(any_name(Some(tls::roots(Some(file))?))),
            Check::IssuerAndName(Some(file)) => {
                builder.with_root_certificates(tls::roots(Some(file))?)
            }
            Check::IssuerAndName(None) => builder.with_root_certificates(tls::roots(None)?),
        };
        let mut config = builder.with_no_client_auth();
        // The server requires ALPN with sslnegotiation=direct.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

/// Accepts a certificate for any name. One of `roots` must have issued it, unless `roots` is
/// `None`.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(roots) = &self.roots else {
            return Ok(ServerCertVerified::assertion());
        };
        let by_chain = ParsedCertificate::try_from(certificate).and_then(|parsed| {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )
        });
        by_chain.or_else(|error| match BasicCertificate::parse(certificate) {
            Some(basic) => basic.check_issuer(&roots.roots, now, &self.algorithms),
            None => Err(error),
        })?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match BasicCertificate::parse(certificate) {
            Some(basic) => basic.verify_tls12_signature(message, signature, &self.algorithms),
            None => verify_tls12_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match BasicCertificate::parse(certificate) {
            Some(basic) => basic.verify_tls13_signature(message, signature, &self.algorithms),
            None => verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
