//! The requests that are allowed before login: `ApiVersions`, and SASL with the PLAIN mechanism.

use std::time::Duration;

use super::error::{ErrorCode, KafkaResult};
use super::input::RequestReader;
use super::wire::fields::ResponseWriter;
use super::wire::request::{APIS, Api, Request, RequestHeader};
use crate::model::codec::{Codec, Malformed};
use crate::model::error::{Error, ErrorKind, Result};
use crate::server::connection_policy::{Caller, plain_credentials};
use crate::server::output::Output;
use crate::server::supervisor::Supervisor;

const MAX_REQUEST_BYTES: usize = 16 << 10;
/// A login takes three requests, or four if the first `ApiVersions` uses a version that is too new.
const MAX_REQUESTS: usize = 8;
/// The pause before closing. A client that reads the error and the close together may report only
/// the close.
const REFUSAL_PAUSE: Duration = Duration::from_millis(100);

pub fn malformed(what: Malformed) -> Error {
    Error::invalid(format!("a request cannot be read: {what}"))
}

/// Runs the login. Returns `None` if the client disconnects. A server with no users admits every
/// client at once, and still answers a login if one comes later. So does any server for a client
/// whose certificate names a user.
pub async fn admit(
    supervisor: &Supervisor,
    input: &mut RequestReader,
    output: &Output,
) -> Result<Option<Caller>> {
    let context = &supervisor.context;
    if context.connection_policy.users.load().is_none() {
        return Ok(Some(Caller(None)));
    }
    if let Some(caller) = supervisor.log_in_by_certificate() {
        return Ok(Some(caller));
    }
    let mut login = Login::default();
    for _ in 0..MAX_REQUESTS {
        let Some(frame) = input.next(context, MAX_REQUEST_BYTES).await? else {
            return Ok(None);
        };
        let answered = login.answer(supervisor, frame, output).await;
        if answered.is_err() {
            context.host.sleep(REFUSAL_PAUSE).await;
        }
        if !answered? {
            break;
        }
        if login.caller.is_some() {
            return Ok(login.caller);
        }
    }
    Err(Error::new(
        ErrorKind::Unauthenticated,
        "this server has users; log in with SASL PLAIN",
    ))
}

#[derive(Default)]
pub struct Login {
    /// The version of the completed SASL handshake. After version 0, the token arrives without a
    /// request header.
    handshake: Option<i16>,
    caller: Option<Caller>,
}

impl Login {
    pub fn awaits_token(&self) -> bool {
        self.handshake == Some(0)
    }

    /// Answers a login request. Returns false for any other request. An error ends the connection.
    pub async fn answer(
        &mut self,
        supervisor: &Supervisor,
        frame: &[u8],
        output: &Output,
    ) -> Result<bool> {
        if self.awaits_token() {
            Box::pin(self.authenticate(supervisor, frame)).await?;
            output.push(|out| out.extend([0; 4]));
            return Ok(true);
        }
        let head = RequestHeader::parse(frame).map_err(malformed)?;
        supervisor.activity.note_client_name(head.client_id);
        let mut out = ResponseWriter::new(head.correlation_id, head.version);
        let mut outcome = Ok(());
        let api = head
            .api()
            .filter(|api| matches!(api, Api::SaslHandshake | Api::SaslAuthenticate));
        match api
            .map(|api| head.request(api))
            .transpose()
            .map_err(malformed)?
        {
            _ if head.key == Api::ApiVersions as i16 => {
                put_versions(head.api().is_some(), &mut out)
            }
            Some(Request::SaslHandshake { mechanism }) => {
                self.handshake = (mechanism == "PLAIN").then_some(head.version);
                let offered = self
                    .handshake
                    .ok_or(ErrorCode::UnsupportedSaslMechanism.into());
                out.code(&offered).list(["PLAIN"], ResponseWriter::text);
            }
            Some(Request::SaslAuthenticate { token }) => {
                let told: KafkaResult<()> = match self.handshake {
                    None => {
                        Err(ErrorCode::IllegalSaslState.with_message("a handshake must come first"))
                    }
                    Some(_) => {
                        outcome = Box::pin(self.authenticate(supervisor, token)).await;
                        outcome.clone().map_err(|error| {
                            ErrorCode::SaslAuthenticationFailed.with_message(error.to_string())
                        })
                    }
                };
                out.code(&told)
                    .message(&told)
                    .blob(&[])
                    .since(1, |out| out.i64(0));
            }
            _ => return Ok(false),
        }
        output.push_frame(out.into_frame());
        outcome.map(|()| true)
    }

    async fn authenticate(&mut self, supervisor: &Supervisor, token: &[u8]) -> Result<()> {
        let (user, secret) = plain_credentials(token).unwrap_or_default();
        self.handshake = None;
        let user = String::from_utf8_lossy(user);
        if let Some(own) = supervisor
            .activity
            .client()
            .user
            .as_ref()
            .filter(|it| **it != *user)
        {
            let message = format!("this connection is already that of user {own:?}");
            return Err(Error::new(ErrorKind::Unauthenticated, message));
        }
        self.caller = Some(supervisor.log_in(Some((Some(&user), secret))).await?);
        Ok(())
    }
}

/// If the request's version is too new, the response uses version 0, and the client asks again.
fn put_versions(is_offered: bool, out: &mut ResponseWriter) {
    let is_compact = is_offered && out.version >= 3;
    out.code(&if is_offered {
        Ok(())
    } else {
        Err(ErrorCode::UnsupportedVersion.into())
    });
    if is_compact {
        (APIS.len() as u64 + 1).put(&mut out.bytes)
    } else {
        _ = out.i32(APIS.len() as i32)
    }
    for (api, versions) in APIS {
        out.i16(*api as i16)
            .i16(*versions.start())
            .i16(*versions.end())
            .bytes
            .extend(is_compact.then_some(0));
    }
    if is_offered {
        out.throttle_since(1).bytes.extend(is_compact.then_some(0));
    }
}
