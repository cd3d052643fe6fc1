//! The requests that are allowed before login: `ApiVersions`, and SASL with PLAIN or SCRAM.

use std::time::Duration;

use super::error::{ErrorCode, KafkaResult};
use super::input::RequestReader;
use super::scram::{Challenge, ClientFirst};
use super::wire::fields::ResponseWriter;
use super::wire::request::{APIS, Api, Request, RequestHeader};
use crate::model::codec::Malformed;
use crate::model::error::{Error, ErrorKind, Result};
use crate::server::connection_policy::{Caller, plain_credentials};
use crate::server::output::Output;
use crate::server::supervisor::Supervisor;
use crate::server::users::scram::Mechanism;
use crate::shard::ShardRef;

const MAX_REQUEST_BYTES: usize = 16 << 10;
/// A login takes up to four requests, or five if the first `ApiVersions` uses a version that is too new.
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
        "this server requires authentication; log in with SASL PLAIN or SCRAM",
    ))
}

#[derive(Default)]
pub struct Login {
    /// What the next token is for.
    step: Option<Step>,
    /// After version 0 of the handshake, tokens arrive without a request header.
    has_bare_tokens: bool,
    caller: Option<Caller>,
}

enum Step {
    Plain,
    ScramFirst(Mechanism),
    ScramFinal(Box<Challenge>),
}

fn refused(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unauthenticated, cause.into())
}

impl Login {
    pub fn awaits_token(&self) -> bool {
        self.has_bare_tokens && self.step.is_some()
    }

    /// Answers a login request. Returns false for any other request. An error ends the connection.
    pub async fn answer(
        &mut self,
        supervisor: &Supervisor,
        frame: &[u8],
        output: &Output,
    ) -> Result<bool> {
        if let Some(step) = self.step.take_if(|_| self.has_bare_tokens) {
            let reply = Box::pin(self.authenticate(supervisor, step, frame)).await?;
            let mut out = ResponseWriter::default();
            out.blob(reply.as_bytes());
            output.push_frame(out.bytes);
            return Ok(true);
        }
        let head = RequestHeader::parse(frame).map_err(malformed)?;
        supervisor.activity.note_client_name(head.client_id);
        let is_sasl = |api: &Api| matches!(api, Api::SaslHandshake | Api::SaslAuthenticate);
        let request = head.api.filter(is_sasl).map(|api| head.request(api));
        let request = request.transpose().map_err(malformed)?;
        if request.is_none() && head.key != Api::ApiVersions as i16 {
            return Ok(false);
        }
        let mut out = head.response();
        let mut outcome = Ok(String::new());
        match request {
            Some(Request::SaslHandshake { mechanism }) => {
                self.sasl_handshake(supervisor, mechanism, &mut out)
            }
            Some(Request::SaslAuthenticate { token }) => {
                let told: KafkaResult<String> = match self.step.take() {
                    None => Err(ErrorCode::IllegalSaslState
                        .with_message("a SaslHandshake request must be sent first")),
                    Some(step) => {
                        outcome = Box::pin(self.authenticate(supervisor, step, token)).await;
                        outcome.clone().map_err(|error| {
                            ErrorCode::SaslAuthenticationFailed.with_message(error.to_string())
                        })
                    }
                };
                out.code(&told)
                    .message(&told)
                    .blob(told.unwrap_or_default().as_bytes())
                    .since(1, |out| out.i64(0));
            }
            _ => put_versions(head.api.is_some(), &mut out),
        }
        output.push_frame(out.into_frame());
        outcome.map(|_| true)
    }

    /// With SCRAM the server proves that it knows the secret too, so that needs users.
    fn sasl_handshake(&mut self, supervisor: &Supervisor, wanted: &str, out: &mut ResponseWriter) {
        let has_users = supervisor.context.connection_policy.users.load().is_some();
        let scram = Mechanism::ALL.into_iter().filter(|_| has_users);
        let mut offered = vec![("PLAIN", Step::Plain)];
        offered.extend(scram.map(|it| (it.name(), Step::ScramFirst(it))));
        let names = Vec::from_iter(offered.iter().map(|(name, _)| *name));
        self.step = offered
            .into_iter()
            .find(|(name, _)| *name == wanted)
            .map(|(_, step)| step);
        self.has_bare_tokens = out.version == 0;
        let outcome = self
            .step
            .as_ref()
            .ok_or(ErrorCode::UnsupportedSaslMechanism.into());
        out.code(&outcome).list(names, ResponseWriter::text);
    }

    /// Returns the server's token.
    async fn authenticate(
        &mut self,
        supervisor: &Supervisor,
        step: Step,
        token: &[u8],
    ) -> Result<String> {
        let user_named = |name: &str| {
            let users = supervisor.context.connection_policy.users.load();
            users.as_ref()?.named(name).cloned()
        };
        match step {
            Step::Plain => {
                let (user, secret) = plain_credentials(token).unwrap_or_default();
                let user = String::from_utf8_lossy(user);
                check_same_user(supervisor, &user)?;
                self.caller = Some(supervisor.log_in(Some((Some(&user), secret))).await?);
                Ok(String::new())
            }
            Step::ScramFirst(mechanism) => {
                let first = ClientFirst::parse(token);
                let first = first.ok_or_else(|| refused("the first SCRAM message is not valid"))?;
                check_same_user(supervisor, &first.user)?;
                let (challenge, message) = first.challenge(mechanism);
                self.step = Some(Step::ScramFinal(Box::new(challenge)));
                Ok(message)
            }
            Step::ScramFinal(challenge) => {
                if let Some(user) = user_named(&challenge.name)
                    && let Some(message) = challenge.answer(token, &user).await
                {
                    self.caller = Some(Caller(Some(ShardRef::new(&user))));
                    return Ok(message);
                }
                supervisor.refuse_login(Some(&challenge.name)).await;
                Err(refused(
                    "the user's name or secret is wrong, or the user has no SCRAM keys; `tolva \
                     user rotate` creates the keys",
                ))
            }
        }
    }
}

fn check_same_user(supervisor: &Supervisor, user: &str) -> Result<()> {
    match supervisor
        .activity
        .client()
        .user
        .as_ref()
        .filter(|it| ***it != *user)
    {
        Some(own) => Err(refused(format!(
            "this connection is already authenticated as user {own:?}"
        ))),
        None => Ok(()),
    }
}

/// If the request's version is too new, the response uses version 0, and the client asks again.
fn put_versions(is_offered: bool, out: &mut ResponseWriter) {
    if !is_offered {
        out.version = 0;
    }
    out.code(
        &is_offered
            .then_some(())
            .ok_or(ErrorCode::UnsupportedVersion.into()),
    );
    out.structs(APIS, |out, it| {
        out.i16(it.api as i16)
            .i16(*it.versions.start())
            .i16(*it.versions.end())
    });
    out.throttle_since(1);
}
