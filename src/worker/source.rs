//! The embedded consumer and the client's, behind one trait.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{Job, Worker};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::receipt::{LeaseOptions, Receipt, Verdict};

/// A message that is delivered at most once has no lease to settle.
type Leased = (Job, Option<Receipt>);

pub trait JobSource: Send + Sync {
    /// The group's lease time.
    fn lease_time(&self) -> BoxFuture<'_, Result<Duration>>;

    /// Waits for one message. Nothing is prefetched, so a busy, paused or stopped worker holds no
    /// idle message.
    fn lease(&self, time: Duration) -> BoxFuture<'_, Result<Option<Leased>>>;

    /// Whether a lease has failed because its partition is fenced off, which may pass.
    fn is_fence(&self, error: &Error) -> bool;

    /// Sends the verdict at once. The future waits for its confirm.
    fn settle(&self, receipt: Receipt, verdict: Verdict) -> BoxFuture<'static, Result<()>>;
}

pub struct GroupConsumer<G, C> {
    pub group: G,
    pub consumer: C,
}

macro_rules! source {
    ($side:ident, $group:ident => $lease_ms:expr, is_running: $is_running:expr) => {
        impl crate::$side::Group {
            /// A worker that calls a handler for each of the group's messages.
            pub fn worker(&self) -> Worker {
                let group = self.clone();
                Worker::new(move || {
                    Ok(Arc::new(GroupConsumer {
                        group: group.clone(),
                        consumer: group.consumer()?,
                    }))
                })
            }
        }

        impl JobSource for GroupConsumer<crate::$side::Group, crate::$side::Consumer> {
            fn lease_time(&self) -> BoxFuture<'_, Result<Duration>> {
                let $group = &self.group;
                Box::pin(async move { Ok(Duration::from_millis($lease_ms)) })
            }

            fn lease(&self, time: Duration) -> BoxFuture<'_, Result<Option<Leased>>> {
                Box::pin(async move {
                    let delivery = self
                        .consumer
                        .lease_async(LeaseOptions::new(1).lease(time))
                        .await?
                        .pop();
                    Ok(delivery.map(|it| {
                        let job = Job {
                            message: it.message().clone(),
                            attempt: it.attempt(),
                        };
                        (job, (!it.is_settled()).then(|| it.into_receipt()))
                    }))
                })
            }

            fn is_fence(&self, error: &Error) -> bool {
                let is_running: fn(&crate::$side::Group) -> bool = $is_running;
                matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Io)
                    && is_running(&self.group)
            }

            fn settle(&self, receipt: Receipt, verdict: Verdict) -> BoxFuture<'static, Result<()>> {
                let confirm = self.consumer.settle(receipt, verdict);
                Box::pin(async { confirm?.await })
            }
        }
    };
}

#[cfg(feature = "engine")]
source!(broker, group => group.config().lease_ms,
    is_running: |group| !group.topic().broker().shared().is_stopping());
// A server whose broker has failed sends no error: it closes the connection.
#[cfg(feature = "client")]
source!(client, group => group.lease_ms().await?, is_running: |_| true);
