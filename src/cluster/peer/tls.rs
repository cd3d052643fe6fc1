//! Mutual TLS 1.3 under the cluster's key.
//!
//! Every node derives the same Ed25519 key pair from it, presents that as a raw public key
//! (RFC 7250), and accepts no other. So there are no certificates to issue or to expire.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, DistinguishedName,
    Error, ServerConfig, ServerConnection, SignatureScheme,
};

use crate::cluster::key::ClusterKey;
use crate::tls::provider;

/// What comes before the seed in the PKCS #8 form of an Ed25519 key (RFC 8410).
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

#[derive(Clone)]
pub struct PeerTls {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

#[derive(Debug)]
struct SameKey {
    public_key: SubjectPublicKeyInfoDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl PeerTls {
    pub fn new(key: &ClusterKey) -> Self {
        let provider = provider();
        let private_key = PrivatePkcs8KeyDer::from([PKCS8_PREFIX, &key.tls_seed()].concat());
        let signer = provider.key_provider.load_private_key(private_key.into());
        let signer = signer.expect("any 32 bytes are an Ed25519 key");
        let public_key = signer.public_key().expect("ring gives it").into_owned();
        let presented = vec![CertificateDer::from(public_key.to_vec())];
        let identity = Arc::new(CertifiedKey::new(presented, signer));
        let verifier = Arc::new(SameKey {
            public_key,
            algorithms: provider.signature_verification_algorithms,
        });

        let own_key = AlwaysResolvesClientRawPublicKeys::new(identity.clone());
        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])
            .expect("ring supports TLS 1.3")
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_client_cert_resolver(Arc::new(own_key));
        client.resumption = Resumption::disabled();
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])
            .expect("ring supports TLS 1.3")
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(identity)));
        server.send_tls13_tickets = 0;
        Self {
            client: client.into(),
            server: server.into(),
        }
    }

    pub fn client_session(&self) -> ClientConnection {
        let name = ServerName::try_from("tolva").expect("it is a host name");
        ClientConnection::new(self.client.clone(), name).expect("the settings are valid")
    }

    pub fn server_session(&self) -> ServerConnection {
        ServerConnection::new(self.server.clone()).expect("the settings are valid")
    }

    pub fn is_wrong_key(error: &io::Error) -> bool {
        error.get_ref().and_then(|it| it.downcast_ref()) == Some(&wrong_key())
    }
}

fn wrong_key() -> Error {
    Error::InvalidCertificate(CertificateError::UnknownIssuer)
}

impl SameKey {
    fn check(&self, presented: &CertificateDer<'_>) -> Result<(), Error> {
        (**presented == *self.public_key)
            .then_some(())
            .ok_or_else(wrong_key)
    }
}

/// The part that the two verifiers' traits have in common.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(Error::General("peers support only TLS 1.3".to_owned()))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature_with_raw_key(message, &self.public_key, signed, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(presented)
            .map(|()| ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for SameKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(presented)
            .map(|()| ClientCertVerified::assertion())
    }

    verify_signatures!();
}
