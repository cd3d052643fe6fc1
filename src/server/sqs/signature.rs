//! Signature Version 4, in a header or in a presigned URL. The access key is the user's name.

use std::time::Duration;

use hyper::header::AUTHORIZATION;
use hyper::http::request::Parts;
use percent_encoding::{AsciiSet, utf8_percent_encode};
use ring::hmac::{self, HMAC_SHA256, Key};

use super::error::{ErrorCode, SqsError, SqsResult};
use super::query;
use crate::model::time::WallTime;
use crate::server::connection_policy::Caller;
use crate::server::supervisor::Supervisor;
use crate::server::users::{User, digest_of};
use crate::server::web::RESERVED;
use crate::shard::ShardRef;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const CLOCK_SKEW: Duration = Duration::from_secs(15 * 60);
const LONGEST_EXPIRY_SECS: u64 = 7 * 86_400;
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

pub struct Signature {
    /// `key/date/region/service/aws4_request`.
    credential: String,
    signed_headers: String,
    value: String,
    /// As in `20261225T170000Z`.
    signed_at: String,
    /// Only a presigned URL has it.
    expires_secs: Option<u64>,
}

fn incomplete(what: &str) -> SqsError {
    SqsError::new(
        ErrorCode::IncompleteSignatureException,
        format!("The signature requires {what}."),
    )
}

fn mismatch(cause: impl Into<String>) -> SqsError {
    SqsError::new(ErrorCode::SignatureDoesNotMatch, cause)
}

/// Looks up the user that the request claims to come from. The signature is verified later. A
/// server with no users accepts any credentials, or none.
pub async fn signer(
    supervisor: &Supervisor,
    signature: &SqsResult<Signature>,
) -> SqsResult<Caller> {
    let key = {
        let users = supervisor.context.connection_policy.users.load();
        let Some(users) = &*users else {
            return Ok(Caller(None));
        };
        let (key, _) = signature.as_ref().map_err(SqsError::clone)?.key_and_scope();
        match users.named(key).filter(|user| user.secret.is_some()) {
            Some(user) => return Ok(Caller(Some(ShardRef::new(user)))),
            None => key,
        }
    };
    Box::pin(supervisor.refuse_login(Some(key))).await;
    let advice = "The access key must be the name of a user whose secret is stored in the users \
                  file as plain text, not only as a hash";
    Err(SqsError::new(
        ErrorCode::InvalidClientTokenId,
        format!("The security token included in the request is invalid. {advice}."),
    ))
}

impl Signature {
    pub fn of(head: &Parts) -> SqsResult<Self> {
        let header = |name: &str| {
            head.headers
                .get(name)
                .map(|value| value.to_str().unwrap_or_default())
        };
        let Some(authorization) = header(AUTHORIZATION.as_str()) else {
            return Self::presigned(head);
        };
        let fields = authorization
            .strip_prefix(ALGORITHM)
            .ok_or_else(|| incomplete("the algorithm AWS4-HMAC-SHA256"))?;
        let field = |name: &str| {
            let value = fields
                .split(',')
                .find_map(|field| field.trim().strip_prefix(name)?.strip_prefix('='));
            value
                .map(str::to_owned)
                .ok_or_else(|| incomplete(&format!("a '{name}' parameter")))
        };
        Ok(Self {
            credential: field("Credential")?,
            signed_headers: field("SignedHeaders")?,
            value: field("Signature")?,
            signed_at: header("x-amz-date")
                .or(header("date"))
                .unwrap_or_default()
                .to_owned(),
            expires_secs: None,
        })
    }

    fn presigned(head: &Parts) -> SqsResult<Self> {
        let pairs = parameters(head)?;
        let field = |name: &str| {
            let value = pairs
                .iter()
                .find(|(found, _)| found == name)
                .map(|(_, value)| value.clone());
            value.ok_or_else(|| incomplete(&format!("an '{name}' parameter")))
        };
        let unsigned = |_| {
            SqsError::new(
                ErrorCode::MissingAuthenticationTokenException,
                "Request is missing Authentication Token",
            )
        };
        if field("X-Amz-Algorithm").map_err(unsigned)? != ALGORITHM {
            return Err(incomplete("the algorithm AWS4-HMAC-SHA256"));
        }
        let expires_secs =
            field("X-Amz-Expires").map_or(Some(CLOCK_SKEW.as_secs()), |secs| secs.parse().ok());
        Ok(Self {
            credential: field("X-Amz-Credential")?,
            signed_headers: field("X-Amz-SignedHeaders")?,
            value: field("X-Amz-Signature")?,
            signed_at: field("X-Amz-Date")?,
            expires_secs: Some(
                expires_secs
                    .filter(|secs| *secs <= LONGEST_EXPIRY_SECS)
                    .ok_or_else(|| incomplete("an 'X-Amz-Expires' of at most a week"))?,
            ),
        })
    }

    /// Splits the credential from the right, because a user name may contain slashes.
    fn key_and_scope(&self) -> (&str, &str) {
        let at = self
            .credential
            .rmatch_indices('/')
            .nth(3)
            .map_or(self.credential.len(), |(at, _)| at);
        (
            &self.credential[..at],
            self.credential.get(at + 1..).unwrap_or_default(),
        )
    }

    pub fn region(&self) -> Option<&str> {
        self.key_and_scope()
            .1
            .split('/')
            .nth(1)
            .filter(|region| super::input::is_identifier(region))
    }

    pub fn verify(
        &self,
        user: &User,
        head: &Parts,
        body_digest: &[u8],
        now: WallTime,
    ) -> SqsResult<()> {
        let scope = self.key_and_scope().1;
        self.check_time(now)?;
        if !scope.ends_with("/sqs/aws4_request")
            || scope.split('/').next() != self.signed_at.get(..8)
        {
            return Err(mismatch(
                "Credential should be scoped to the day of the request, and to the service 'sqs'.",
            ));
        }
        // These headers must be signed, or a request could be replayed to another host or as
        // another action.
        let is_unsigned = |name: &&str| {
            head.headers.contains_key(*name)
                && !self.signed_headers.split(';').any(|signed| signed == *name)
        };
        if let Some(name) = ["host", super::TARGET.as_str()]
            .into_iter()
            .find(is_unsigned)
        {
            return Err(incomplete(&format!(
                "'{name}' to be among its SignedHeaders"
            )));
        }
        let request = hex::encode(digest_of(&self.canonical_request(head, body_digest)?));
        let secret = Key::new(
            HMAC_SHA256,
            format!("AWS4{}", user.secret.as_deref().unwrap_or_default()).as_bytes(),
        );
        let key = scope.split('/').fold(secret, |key, part| {
            Key::new(HMAC_SHA256, hmac::sign(&key, part.as_bytes()).as_ref())
        });
        let signed = format!("{ALGORITHM}\n{}\n{scope}\n{request}", self.signed_at);
        hmac::verify(&key, signed.as_bytes(), &hex::decode(&self.value).unwrap_or_default()).map_err(|_| {
            mismatch("The request signature we calculated does not match the signature you provided. Check your secret access key and signing method.")
        })
    }

    fn check_time(&self, now: WallTime) -> SqsResult<()> {
        let signed_at = parse_time(&self.signed_at)
            .ok_or_else(|| incomplete("an 'X-Amz-Date' such as 20260131T235959Z"))?;
        if now - signed_at > self.expires_secs.map_or(CLOCK_SKEW, Duration::from_secs) {
            return Err(mismatch(format!(
                "Signature expired: {} is too long ago.",
                self.signed_at
            )));
        }
        if signed_at - now > CLOCK_SKEW {
            return Err(mismatch(format!(
                "Signature not yet current: {} is over 15 minutes ahead.",
                self.signed_at
            )));
        }
        Ok(())
    }

    fn canonical_request(&self, head: &Parts, body_digest: &[u8]) -> SqsResult<Vec<u8>> {
        let encode = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
        let mut pairs = parameters(head)?;
        pairs.retain(|(name, _)| name != "X-Amz-Signature");
        let mut pairs = Vec::from_iter(
            pairs
                .iter()
                .map(|(name, value)| (encode(name), encode(value))),
        );
        pairs.sort_unstable();
        let query =
            Vec::from_iter(pairs.into_iter().map(|(name, value)| name + "=" + &value)).join("&");
        let mut request = format!(
            "{}\n{}\n{query}\n",
            head.method,
            utf8_percent_encode(head.uri.path(), RESERVED_IN_PATH)
        )
        .into_bytes();
        for name in self.signed_headers.split(';') {
            let trimmed = |value: &[u8]| {
                Vec::from_iter(
                    value
                        .split(u8::is_ascii_whitespace)
                        .filter(|word| !word.is_empty()),
                )
                .join(&b' ')
            };
            let values = Vec::from_iter(
                head.headers
                    .get_all(name)
                    .iter()
                    .map(|value| trimmed(value.as_bytes())),
            );
            request.extend([name.as_bytes(), b":", &values.join(&b','), b"\n"].concat());
        }
        request.extend(format!("\n{}\n{}", self.signed_headers, hex::encode(body_digest)).bytes());
        Ok(request)
    }
}

fn parameters(head: &Parts) -> SqsResult<Vec<(String, String)>> {
    query::pairs(head.uri.query().unwrap_or_default().as_bytes()).collect()
}

fn parse_time(text: &str) -> Option<WallTime> {
    let part = |range| text.get(range).filter(|_| text.len() == 16);
    let wire = format!(
        "{}-{}-{}:{}:{}",
        part(0..4)?,
        part(4..6)?,
        part(6..11)?,
        part(11..13)?,
        part(13..16)?
    );
    humantime::parse_rfc3339(&wire).ok().map(WallTime::from)
}
