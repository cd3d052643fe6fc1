//! Tells who a client is, by a secret or by its certificate, for every front end.
//!
//! A wrong secret is counted, logged at a bounded rate, and answered only after a pause.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use super::connection_policy::Caller;
use super::supervisor::Supervisor;
use super::users::Users;
use crate::blocking::lock;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::rate::Bucket;
use crate::shard::ShardRef;

/// So one connection can try four secrets a second.
const FAILURE_PAUSE: Duration = Duration::from_millis(250);
const LOGGED_FAILURES_PER_SEC: f64 = 5.0;

/// Bounds the rate of log lines about failed logins.
pub struct FailureLog(Mutex<(Bucket, u64)>);

impl Default for FailureLog {
    fn default() -> Self {
        Self(Mutex::new((Bucket::new(LOGGED_FAILURES_PER_SEC), 0)))
    }
}

impl Supervisor {
    /// `credentials` are a secret, with or without its user's name. With none, the client's
    /// certificate says who it is.
    pub async fn log_in(&self, credentials: Option<(Option<&str>, &[u8])>) -> Result<Caller> {
        let refused = |cause| Error::new(ErrorKind::Unauthenticated, cause);
        let user = {
            let users = self.context.connection_policy.users.load();
            let Some(users) = &*users else {
                return Ok(Caller(None));
            };
            match credentials {
                Some((name, secret)) => users.authenticate(name, secret).map(ShardRef::new),
                None if self.peer.certificate().is_some() => self.user_of_certificate(users).0,
                None => {
                    return Err(refused(
                        "this server requires authentication; provide a user name and secret",
                    ));
                }
            }
        };
        if user.is_some() {
            return Ok(Caller(user));
        }
        let (name, cause) = match credentials {
            Some((name, _)) => (
                name.map(str::to_owned),
                "the user's name or secret is wrong",
            ),
            None => (
                self.certificate_names().pop(),
                "no user has this client certificate",
            ),
        };
        Box::pin(self.refuse_login(name.as_deref())).await;
        Err(refused(cause))
    }

    /// For a protocol in which a client that has a certificate does not log in at all.
    pub fn log_in_by_certificate(&self) -> Option<Caller> {
        let users = self.context.connection_policy.users.load();
        Some(self.user_of_certificate(users.as_ref()?)).filter(|caller| caller.0.is_some())
    }

    fn user_of_certificate(&self, users: &Users) -> Caller {
        let names = self.certificate_names();
        let user = names.iter().find_map(|name| users.with_certificate(name));
        Caller(user.map(ShardRef::new))
    }

    fn certificate_names(&self) -> Vec<String> {
        let certificate = self.peer.certificate();
        let certificate = certificate.and_then(|der| Certificate::from_der(&der).ok());
        certificate.as_ref().map_or(Vec::new(), names_in)
    }

    /// Notes a failed login. The front end answers when this returns.
    pub async fn refuse_login(&self, user: Option<&str>) {
        let policy = &self.context.connection_policy;
        policy.counts.failed_logins.fetch_add(1, Relaxed);
        let now = self.context.broker.shared().now();
        let unlogged = {
            let (bucket, unlogged) = &mut *lock(&policy.failure_log.0);
            *unlogged += 1;
            bucket.take(1, now).map(|_| std::mem::take(unlogged) - 1)
        };
        if let Ok(unlogged) = unlogged {
            let identity = self.activity.identity;
            tracing::warn!(
                protocol = identity.front_end.name(),
                user =
                    user.map(|name| tracing::field::debug(&name[..name.floor_char_boundary(80)])),
                address = identity.address.map(tracing::field::display),
                unlogged = Some(unlogged).filter(|count| *count > 0),
                "a login has failed"
            );
        }
        self.context.host.sleep(FAILURE_PAUSE).await;
    }
}

/// Its DNS names and URIs, and then its common names.
fn names_in(certificate: &Certificate) -> Vec<String> {
    let certificate = &certificate.tbs_certificate;
    let alternatives = certificate.get::<SubjectAltName>().ok().flatten();
    let alternatives = alternatives.into_iter().flat_map(|(_, names)| names.0);
    let alternatives = alternatives.filter_map(|name| match name {
        GeneralName::DnsName(it) | GeneralName::UniformResourceIdentifier(it) => {
            Some(it.to_string())
        }
        _ => None,
    });
    let subject = certificate.subject.0.iter().flat_map(|part| part.0.iter());
    let common = subject.filter(|it| it.oid == COMMON_NAME);
    let common = common.filter_map(|it| String::from_utf8(it.value.value().to_vec()).ok());
    alternatives.chain(common).collect()
}
