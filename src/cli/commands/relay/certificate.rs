//! Server certificates that libpq accepts and rustls cannot check. PostgreSQL's manual makes both
//! kinds: X.509 version 1, and self-signed with the CA flag.
//!
//! No chain is built and no name is checked here. The issuer must itself be one of the trusted
//! certificates.

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{SignatureVerificationAlgorithm, TrustAnchor, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error};
use x509_cert::der::{self, Any, AnyRef, Decode, Encode, Tag};
use x509_cert::spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned};
use x509_cert::{Certificate, Version};

pub struct BasicCertificate(Certificate);

impl BasicCertificate {
    /// `None` for a certificate of any other kind, which is left to rustls.
    pub fn parse(der: &[u8]) -> Option<Self> {
        let certificate = Certificate::from_der(der).ok()?;
        let content = &certificate.tbs_certificate;
        let is_version_1 = content.version == Version::V1 && content.extensions.is_none();
        (is_version_1 || content.issuer == content.subject).then_some(Self(certificate))
    }

    pub fn check_issuer(
        &self,
        roots: &[TrustAnchor<'_>],
        now: UnixTime,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<(), Error> {
        let Certificate {
            tbs_certificate: content,
            signature_algorithm,
            signature,
        } = &self.0;
        if now.as_secs() < content.validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now.as_secs() > content.validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }
        let issuer = Any::encode_from(&content.issuer).map_err(malformed)?;
        let signed = content.to_der().map_err(malformed)?;
        // A root's name constraints cannot be enforced without a name to check.
        for root in roots
            .iter()
            .filter(|root| *root.subject == *issuer.value() && root.name_constraints.is_none())
        {
            let key = AnyRef::new(Tag::Sequence, &root.subject_public_key_info)
                .and_then(AnyRef::decode_as);
            let candidates = algorithms
                .all
                .iter()
                .filter(|it| identifies(signature_algorithm, &it.signature_alg_id()));
            if is_signed(
                &key.map_err(malformed)?,
                candidates,
                &signed,
                signature.raw_bytes(),
            ) {
                return Ok(());
            }
        }
        Err(CertificateError::UnknownIssuer.into())
    }

    pub fn verify_tls12_signature(
        &self,
        message: &[u8],
        signature: &DigitallySignedStruct,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        let of_scheme = algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signature.scheme);
        let candidates = of_scheme.flat_map(|(_, candidates)| *candidates);
        match is_signed(self.key(), candidates, message, signature.signature()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    pub fn verify_tls13_signature(
        &self,
        message: &[u8],
        signature: &DigitallySignedStruct,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = self.key().to_der().map_err(malformed)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signature, algorithms)
    }

    fn key(&self) -> &SubjectPublicKeyInfoOwned {
        &self.0.tbs_certificate.subject_public_key_info
    }
}

fn is_signed<'a>(
    key: &SubjectPublicKeyInfoOwned,
    candidates: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    candidates
        .filter(|algorithm| identifies(&key.algorithm, &algorithm.public_key_alg_id()))
        .any(|algorithm| {
            algorithm
                .verify_signature(key.subject_public_key.raw_bytes(), message, signature)
                .is_ok()
        })
}

/// rustls gives an algorithm's identifier as DER without the outer tag and length.
fn identifies(identifier: &AlgorithmIdentifierOwned, contents: &[u8]) -> bool {
    Any::encode_from(identifier).is_ok_and(|encoded| encoded.value() == contents)
}

fn malformed(_: der::Error) -> Error {
    CertificateError::BadEncoding.into()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{
        BasicConstraints, CertificateParams, GeneralSubtree, IsCa, KeyPair, NameConstraints,
    };
    use rustls::RootCertStore;

    use super::*;

    const YEAR_SECS: u64 = 365 * 24 * 3600;

    /// A self-signed certificate that is valid through the 2020s. Every one has the same name and a
    /// new key.
    fn self_signed(name_constraints: Option<NameConstraints>) -> rcgen::Certificate {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.name_constraints = name_constraints;
        parameters.not_before = rcgen::date_time_ymd(2020, 1, 1);
        parameters.not_after = rcgen::date_time_ymd(2030, 1, 1);
        parameters
            .self_signed(&KeyPair::generate().unwrap())
            .unwrap()
    }

    fn check(
        certificate: &rcgen::Certificate,
        root: &rcgen::Certificate,
        year: u64,
    ) -> Result<(), Error> {
        let mut store = RootCertStore::empty();
        store.add(root.der().clone()).unwrap();
        let now = UnixTime::since_unix_epoch(Duration::from_secs((year - 1970) * YEAR_SECS));
        let algorithms = crate::tls::provider().signature_verification_algorithms;
        BasicCertificate::parse(certificate.der())
            .unwrap()
            .check_issuer(&store.roots, now, &algorithms)
    }

    #[test]
    fn certificate_is_accepted_only_while_it_is_valid() {
        let certificate = self_signed(None);
        assert_eq!(check(&certificate, &certificate, 2025), Ok(()));
        assert_eq!(
            check(&certificate, &certificate, 2019),
            Err(CertificateError::NotValidYet.into())
        );
        assert_eq!(
            check(&certificate, &certificate, 2031),
            Err(CertificateError::Expired.into())
        );
    }

    #[test]
    fn issuer_s_name_without_its_signature_is_refused() {
        assert_eq!(
            check(&self_signed(None), &self_signed(None), 2025),
            Err(CertificateError::UnknownIssuer.into())
        );
    }

    #[test]
    fn root_with_name_constraints_is_not_trusted() {
        let permitted_subtrees = vec![GeneralSubtree::DnsName("db.example".into())];
        let certificate = self_signed(Some(NameConstraints {
            permitted_subtrees,
            excluded_subtrees: Vec::new(),
        }));
        assert_eq!(
            check(&certificate, &certificate, 2025),
            Err(CertificateError::UnknownIssuer.into())
        );
    }
}
