//! HTTP/1.1 on hyper, for the front ends that run over it: connections, bodies, and authentication.

mod body;
mod connection;
mod guard;
mod read_buffer;
mod uri;
mod watchdog;

use std::cell::Cell;
use std::rc::Rc;

pub use body::read as read_body;
pub use connection::serve;
pub use guard::{check_origin, identify};
#[cfg(feature = "cluster")]
use http_body_util::Either;
use hyper::Response;
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
pub use uri::{Query, path_segments};

use self::watchdog::Watchdog;
#[cfg(feature = "cluster")]
use super::cluster::{Forwarded, Forwarder};
use super::connection_policy::ConnectionPermit;
use super::supervisor::Supervisor;

/// What must be escaped in a part of a URL: all but the characters that RFC 3986 calls unreserved.
pub const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// What the requests of one connection share.
pub struct Connection {
    pub supervisor: Rc<Supervisor>,
    pub watchdog: Watchdog,
    pub permit: ConnectionPermit,
    /// Whether one of its SQS requests has had a right signature.
    pub is_verified: Cell<bool>,
    #[cfg(feature = "cluster")]
    forwarder: Forwarder,
}

/// Some clients send their credentials only after this challenge.
pub fn challenge_if_unauthorized<B>(response: &mut Response<B>) {
    if response.status() == hyper::StatusCode::UNAUTHORIZED {
        let challenge = hyper::header::HeaderValue::from_static("Basic realm=\"Tolva\"");
        (response.headers_mut()).insert(hyper::header::WWW_AUTHENTICATE, challenge);
    }
}

impl Connection {
    /// Admits a request, and returns a handle that is restricted to its user.
    pub async fn log_in(&self, headers: &hyper::HeaderMap) -> crate::Result<crate::Broker> {
        let supervisor = &self.supervisor;
        let context = &supervisor.context;
        self.permit.check()?;
        check_origin(&context.connection_policy, headers)?;
        let caller = identify(supervisor, headers).await?;
        self.watchdog.note_caller(&caller);
        let broker = caller.handle(&context.broker);
        supervisor.activity.note_login(&broker);
        Ok(broker)
    }

    /// Has the primary answer `request`, unless this node is the primary or must refuse it.
    #[cfg(feature = "cluster")]
    pub async fn forward(
        &self,
        front_end: super::FrontEnd,
        request: hyper::Request<Incoming>,
    ) -> crate::Result<Forwarded> {
        let cluster = self.supervisor.context.cluster.as_ref();
        match cluster.filter(|_| self.permit.check().is_ok()) {
            Some(cluster) => {
                let forwarder = &self.forwarder;
                Box::pin(forwarder.forward(cluster, &self.supervisor, front_end, request)).await
            }
            None => Ok(Forwarded::Local(request)),
        }
    }

    /// Has `answer` make the reply here, unless this node is a standby. `refuse` makes the reply for
    /// a request that cannot be passed on.
    #[cfg(feature = "cluster")]
    pub async fn answer_or_forward<B>(
        &self,
        request: hyper::Request<Incoming>,
        answer: impl AsyncFn(&Self, hyper::Request<Incoming>) -> Response<B>,
        refuse: impl FnOnce(crate::Error) -> Response<B>,
    ) -> Response<Either<B, Incoming>> {
        let context = &self.supervisor.context;
        if !context.is_standby() {
            return answer(self, request).await.map(Either::Left);
        }
        let forwarding = async {
            check_origin(&context.connection_policy, request.headers())?;
            let front_end = self.supervisor.activity.identity.front_end;
            self.forward(front_end, request).await
        };
        match forwarding.await {
            Ok(Forwarded::Local(request)) => answer(self, request).await.map(Either::Left),
            Ok(Forwarded::Answered(response)) => response.map(Either::Right),
            Err(error) => Self::close_after(refuse(error)).map(Either::Left),
        }
    }

    /// For a reply to a request whose body may not have been read.
    pub fn close_after<B>(mut reply: Response<B>) -> Response<B> {
        (reply.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
        reply
    }

    /// Adds `Connection: close` if the server has no room for the connection or the request's body
    /// was not read. The client must know before it reuses the connection.
    pub fn finish<B>(&self, reply: Response<B>, body: &Incoming) -> Response<B> {
        if !body.is_end_stream()
            || self.permit.check().is_err()
            || self.supervisor.was_long_poll_refused()
        {
            return Self::close_after(reply);
        }
        reply
    }
}
