//! A request as its action sees it, and the URLs and ARNs that name queues.

use std::borrow::Cow;
use std::ops::Deref;
use std::rc::Rc;

use hyper::header::HOST;
use hyper::http::request::Parts;
use percent_encoding::{percent_decode_str, utf8_percent_encode};

use super::error::{SqsError, SqsResult};
use crate::broker::{Broker, Queue};
use crate::model::error::ErrorKind;
use crate::model::time::{Time, WallTime};
use crate::server::connection_policy::Caller;
use crate::server::context::ShardContext;
use crate::server::web::Connection;
use crate::server::web::RESERVED;

/// The only account id. The account in a request is ignored.
pub const ACCOUNT: &str = "000000000000";

pub struct SqsCall<'a> {
    pub connection: &'a Connection,
    pub caller: Caller,
    /// Restricted to the caller.
    pub broker: Broker,
    pub head: &'a Parts,
    /// The region that the request was signed for. Every region has the same queues.
    pub region: &'a str,
}

pub fn is_fifo(queue: &str) -> bool {
    queue.ends_with(".fifo")
}

pub fn name_in_arn(arn: &str) -> Option<&str> {
    let parts = Vec::from_iter(arn.splitn(6, ':'));
    matches!(parts[..], ["arn", _, "sqs", _, _, name] if !name.is_empty()).then(|| parts[5])
}

impl SqsCall<'_> {
    pub fn context(&self) -> &Rc<ShardContext> {
        &self.connection.supervisor.context
    }

    pub fn wall_time(&self) -> WallTime {
        self.broker.shared().clock.wall_time()
    }

    pub fn now(&self) -> Time {
        self.broker.shared().now()
    }

    /// Opens the queue that the last segment of `url` names. With no `url`, it uses the request's
    /// path.
    pub fn queue(&self, url: &Option<impl Deref<Target = str>>) -> SqsResult<Queue> {
        let url = url
            .as_deref()
            .filter(|url| !url.is_empty())
            .unwrap_or(self.head.uri.path())
            .trim_end_matches('/');
        let name = url
            .rsplit('/')
            .next()
            .filter(|name| !name.is_empty())
            .ok_or_else(|| SqsError::missing("QueueUrl"))?;
        self.open(
            &percent_decode_str(name)
                .decode_utf8()
                .unwrap_or(Cow::Borrowed(name)),
        )
    }

    /// Opens a queue by name. A topic that is not a queue is reported as missing.
    pub fn open(&self, name: &str) -> SqsResult<Queue> {
        self.broker.open_queue(name).map_err(|error| {
            if error.kind() == ErrorKind::Conflict {
                SqsError::no_queue()
            } else {
                error.into()
            }
        })
    }

    /// Builds a queue's URL with the host that the caller used, because some SDKs send their next
    /// request to that URL.
    pub fn url_of(&self, name: &str) -> String {
        let host = self
            .head
            .headers
            .get(HOST)
            .and_then(|host| host.to_str().ok())
            .unwrap_or("localhost");
        let is_proxied_tls = self
            .head
            .headers
            .get("x-forwarded-proto")
            .is_some_and(|scheme| scheme == "https");
        let scheme = if self.connection.supervisor.peer.has_tls() || is_proxied_tls {
            "https"
        } else {
            "http"
        };
        format!(
            "{scheme}://{host}/{ACCOUNT}/{}",
            utf8_percent_encode(name, RESERVED)
        )
    }

    pub fn arn_of(&self, name: &str) -> String {
        arn_in(self.region, name)
    }
}

pub fn arn_in(region: &str, name: &str) -> String {
    format!("arn:aws:sqs:{region}:{ACCOUNT}:{name}")
}
