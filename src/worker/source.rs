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
    fn lease_rules(&self) -> BoxFuture<'_, Result<LeaseRules>>;

    /// Waits for one message, and fetches nothing ahead.
    fn lease(&self, time: Duration) -> BoxFuture<'_, Result<Option<Leased>>>;

    /// A message that has been fetched ahead, with a lease of the group's length.
    fn take_fetched(&self) -> Option<Leased>;

    /// Waits for a message as [`Self::take_fetched`] gives them, and fetches ahead.
    fn fetch(&self) -> BoxFuture<'_, Result<Option<Leased>>>;

    /// Returns what has been fetched ahead to the group, with no attempt used.
    fn return_fetched(&self) -> BoxFuture<'_, ()>;

    /// Whether a lease has failed because its partition is fenced off, which may pass.
    fn is_fence(&self, error: &Error) -> bool;

    /// Sends the verdict at once.
    fn settle(&self, receipt: Receipt, verdict: Verdict) -> Settlement;
}

/// A verdict whose confirm may be pending.
pub enum Settlement {
    #[cfg(feature = "engine")]
    Embedded(crate::broker::Confirm<()>),
    #[cfg(feature = "client")]
    Remote(crate::client::Confirm<()>),
    Refused(Error),
}

impl Settlement {
    pub fn try_wait(&self) -> Option<Result<()>> {
        match self {
            #[cfg(feature = "engine")]
            Self::Embedded(confirm) => confirm.try_wait(),
            #[cfg(feature = "client")]
            Self::Remote(confirm) => confirm.try_wait(),
            Self::Refused(error) => Some(Err(error.clone())),
        }
    }

    pub async fn confirmed(self) -> Result<()> {
        match self {
            #[cfg(feature = "engine")]
            Self::Embedded(confirm) => confirm.await,
            #[cfg(feature = "client")]
            Self::Remote(confirm) => confirm.await,
            Self::Refused(error) => Err(error),
        }
    }
}

/// The settings of a group that its worker needs.
#[derive(Clone, Copy)]
pub struct LeaseRules {
    pub time: Duration,
    pub max_attempts: Option<u32>,
}

pub struct GroupConsumer<G, C> {
    pub group: G,
    pub consumer: C,
}

macro_rules! source {
    (
        $side:ident,
        settlement: $settlement:expr,
        lease_rules: |$group:ident| $lease_rules:expr,
        is_running: $is_running:expr,
        return_fetched: |$consumer:ident| $return_fetched:expr,
    ) => {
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

        impl crate::$side::Delivery {
            fn into_job(self) -> Leased {
                let job = Job {
                    message: self.message().clone(),
                    attempt: self.attempt(),
                };
                (job, (!self.is_settled()).then(|| self.into_receipt()))
            }
        }

        impl JobSource for GroupConsumer<crate::$side::Group, crate::$side::Consumer> {
            fn lease_rules(&self) -> BoxFuture<'_, Result<LeaseRules>> {
                let $group = &self.group;
                Box::pin(async move { Ok($lease_rules) })
            }

            fn lease(&self, time: Duration) -> BoxFuture<'_, Result<Option<Leased>>> {
                Box::pin(async move {
                    let delivery = self
                        .consumer
                        .lease_async(LeaseOptions::new(1).lease(time))
                        .await?
                        .pop();
                    Ok(delivery.map(|it| it.into_job()))
                })
            }

            fn take_fetched(&self) -> Option<Leased> {
                self.consumer.take_fetched().map(|it| it.into_job())
            }

            fn fetch(&self) -> BoxFuture<'_, Result<Option<Leased>>> {
                Box::pin(async { Ok(Some(self.consumer.recv_async().await?.into_job())) })
            }

            fn return_fetched(&self) -> BoxFuture<'_, ()> {
                let $consumer = &self.consumer;
                Box::pin($return_fetched)
            }

            fn is_fence(&self, error: &Error) -> bool {
                let is_running: fn(&crate::$side::Group) -> bool = $is_running;
                matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Io)
                    && is_running(&self.group)
            }

            fn settle(&self, receipt: Receipt, verdict: Verdict) -> Settlement {
                let confirm = self.consumer.settle(receipt, verdict);
                confirm.map_or_else(Settlement::Refused, $settlement)
            }
        }
    };
}

#[cfg(feature = "engine")]
source!(
    broker,
    settlement: Settlement::Embedded,
    lease_rules: |group| {
        let config = group.config();
        LeaseRules {
            time: Duration::from_millis(config.lease_ms),
            max_attempts: config.max_attempts,
        }
    },
    is_running: |group| !group.topic().broker().shared().is_stopping(),
    // What is on offer is not leased, and any consumer can have it.
    return_fetched: |_consumer| async {},
);
#[cfg(feature = "client")]
source!(
    client,
    settlement: Settlement::Remote,
    lease_rules: |group| group.lease_rules().await?,
    // A server whose broker has failed sends no error: it closes the connection.
    is_running: |_| true,
    return_fetched: |consumer| consumer.return_fetched(),
);
