//! A consumer's channel, which translates between frames and a [`Subscription`].

use std::rc::Rc;

use super::session::{Role, Session};
use crate::broker::subscription::{CreditLimit, LeaseKind, Subscription, SubscriptionOptions};
use crate::broker::{Delivery, Group};
use crate::model::error::Result;
use crate::model::gather::Gather;
use crate::model::ids::GroupId;
use crate::model::limits::{self, MAX_BATCH_MESSAGES};
use crate::model::receipt::{LeaseOptions, Verdict};
use crate::server::memory::MemoryWait;
use crate::server::waiting::{are_settled, checked_wait};
use crate::shard::SyncTiming;
use crate::wire::{self, Flags, Id, Lease, Reply};

const PULL_BYTES: usize = 4 << 20;
/// About what a delivery takes in a frame beyond its message.
const LEASE_BYTES: usize = 32;

/// A client's request for one reply with messages.
pub struct Pull {
    pub id: Id,
    pub channel: Id,
    pub options: LeaseOptions,
    pub wait_ms: u64,
}

/// Opens channel `id`. It pushes nothing until the client gives it credit.
pub fn open(session: &Rc<Session>, id: Id, group: &Group) -> Result<()> {
    let options = SubscriptionOptions {
        owner: session.owner.clone(),
        rules: None,
        limit: CreditLimit::Total(0),
        shared_limit: None,
        lease_kind: LeaseKind::Timed,
        counts_every_return: false,
    };
    let subscription = Rc::new(Subscription::to_group(group, options)?);
    let role = Role::Consumer(subscription.clone());
    session.start(id, role, push(session.clone(), id, subscription))
}

async fn push(session: Rc<Session>, channel: Id, subscription: Rc<Subscription>) -> Result<()> {
    let output = &session.output;
    let pushing = async || {
        loop {
            let deliveries = session.supervisor.next_push(&subscription, output).await?;
            let reply = reply_for(&subscription, channel, &deliveries);
            output.send_with(channel, &reply, |out| {
                reserve(out, &deliveries);
                subscription.push(deliveries, |delivery| put(out, delivery));
            });
        }
    };
    Err(subscription.while_active(pushing).await)
}

pub async fn pull(session: Rc<Session>, subscription: Rc<Subscription>, pull: Pull) -> Result<()> {
    let context = &session.context;
    let supervisor = &session.supervisor;
    let shared = session.broker.shared();
    let until = shared.now() + checked_wait(pull.wait_ms)?;
    let options = LeaseOptions {
        enough_bytes: PULL_BYTES,
        holder: Some(session.owner.id),
        ..pull.options
    };
    let deliveries = loop {
        subscription.await_room_for_leases().await;
        session.output.await_writable().await;
        supervisor
            .before_lease(subscription.consumer(), MemoryWait::Unbounded)
            .await?;
        let leasing = context.lease(subscription.consumer(), options, until - shared.now());
        let kept = supervisor.keep_deliverable(leasing.await?, MemoryWait::Unbounded);
        if let Some(deliveries) = kept.await? {
            break deliveries;
        }
    };
    let reply = reply_for(&subscription, pull.channel, &deliveries);
    session.output.send_with(pull.id, &reply, |out| {
        reserve(out, &deliveries);
        subscription.hand_over(deliveries, options.lease_ms, |delivery| put(out, delivery));
    });
    Ok(())
}

/// Passes the verdict on at once. The future gives the reply.
pub fn settle(
    subscription: &Subscription,
    group: GroupId,
    verdict: &Verdict,
    leases: &[Lease],
    flags: Flags,
) -> Result<impl Future<Output = Result<Reply>> + use<>> {
    let most = MAX_BATCH_MESSAGES as u64;
    limits::check_range("the number of leases", leases.len() as u64, 0, most)?;
    let receipts = Vec::from_iter(leases.iter().map(|lease| lease.receipt(group)));
    let sync = match flags.has(wire::MAY_DEFER_SYNC) {
        true => SyncTiming::Deferred,
        false => SyncTiming::AtOnce,
    };
    let settling = subscription.settle_with(&receipts, verdict, sync)?;
    Ok(async move { settling.await.map(|stale| Reply::Settled { stale }) })
}

fn reply_for(subscription: &Subscription, channel: Id, deliveries: &[Delivery]) -> Reply {
    Reply::Deliver {
        channel,
        topic: subscription.topic().id(),
        group: subscription.consumer().group().id(),
        are_settled: are_settled(deliveries),
    }
}

fn reserve(out: &mut Gather, deliveries: &[Delivery]) {
    let sizes = deliveries.iter().map(|it| it.bytes.len() + LEASE_BYTES);
    out.reserve(sizes.sum());
}

#[inline]
fn put(out: &mut Gather, delivery: &Delivery) {
    let token = delivery.receipt().token;
    wire::put_leased(delivery.message(), token, delivery.attempt(), out);
}
