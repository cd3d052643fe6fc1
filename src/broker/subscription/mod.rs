//! A subscription: a client's standing request for a topic's messages, whatever its protocol.
//!
//! It has the client's [credit](credit), the [set of leases](unsettled) that the client holds, and
//! an [entry](membership) among the topic's subscribers, which settles priorities and exclusivity.
//! A front end adds only the bytes on the wire. It pushes messages in this loop, inside
//! [`Subscription::while_active`]:
//!
//! 1. [`Subscription::await_credit`] waits until the client can take more.
//! 2. [`Subscription::lease`] waits for messages.
//! 3. [`Subscription::push`] has each written to the client, and keeps its lease.
//!
//! A subscription belongs to the shard of its connection. Dropping it returns its leases.

mod credit;
mod membership;
mod table_charge;
mod unsettled;
mod usage;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, select};

use self::credit::PushCredit;
pub use self::credit::{CreditLimit, SharedLimit};
use self::membership::Membership;
pub use self::table_charge::TableCharge;
use self::unsettled::UnsettledLeases;
pub use self::usage::TopicUsage;
use super::{Consumer, Delivery, Group, Topic};
use crate::model::error::{Error, Result};
use crate::model::receipt::{LeaseOptions, Nack, Receipt, Verdict};
use crate::model::time::Time;
pub use crate::shard::subscribers::{Owner, Rules, Sharing, Subscribed};
use crate::shard::subscribers::{Subscriber, SubscriptionId};
use crate::shard::{ConsumerGuard, ReadyGuard, SyncTiming};
use crate::storage::SegmentFault;

/// A subscription with this many timed leases gets no more until it settles some, or they run out.
const MAX_TIMED_LEASES: usize = 1 << 16;
const LEASES_RETRY: Duration = Duration::from_millis(100);
/// How often a subscription tries a partition that is fenced off.
const FENCE_RETRY: Duration = Duration::from_millis(250);
/// A burst of messages has ended once a subscription has waited this long for more.
const BURST_GAP: Duration = Duration::from_millis(5);
/// A subscription with peers asks for one message, plus this share of what it has had of the burst.
/// So they split a burst of any size evenly, and a long one still moves in batches.
const BURST_SHARE: usize = 16;

pub struct SubscriptionOptions {
    pub owner: Arc<Owner>,
    pub rules: Option<Rules>,
    pub limit: CreditLimit,
    pub shared_limit: Option<Rc<SharedLimit>>,
    pub lease_kind: LeaseKind,
    /// Whether each delivery that is returned unsettled uses an attempt, and not only the oldest.
    pub counts_every_return: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LeaseKind {
    /// It runs out unless the client extends it.
    Timed,
    /// It lasts until it is settled or returned, or the broker stops.
    Endless,
    /// It is acked as soon as its message has been written to the client.
    AutoAck,
}

/// How a client's connection or channel ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Disconnect {
    /// The client closed it, or the server did for a reason of its own.
    Clean,
    /// A message may have crashed the client.
    Lost,
    /// The server closed it to free memory for others, which says nothing about its messages.
    Reclaimed,
}

pub struct Subscription {
    id: SubscriptionId,
    owner: Arc<Owner>,
    /// It counts among its group's consumers until it is cancelled.
    guard: RefCell<Option<ConsumerGuard>>,
    /// It is held between requests too, for as long as the client can take more.
    ready: Cell<Option<ReadyGuard>>,
    topic: Topic,
    /// A subscription to a topic's log has none, and takes no leases.
    consumer: Option<Consumer>,
    rules: Option<Rules>,
    lease_kind: LeaseKind,
    counts_every_return: bool,
    credit: PushCredit,
    unsettled: RefCell<UnsettledLeases>,
    membership: Membership,
    /// How many messages it has had of the current burst.
    burst: Cell<usize>,
    returns_leases_on_drop: Cell<bool>,
}

/// Opening and ending.
impl Subscription {
    /// If it has rules, it may yet be refused: see [`admitted`](Self::admitted).
    pub fn to_group(group: &Group, options: SubscriptionOptions) -> Result<Self> {
        Ok(Self::new(group.topic(), Some(group.consumer()?), options))
    }

    /// For a client that reads the log for itself, and needs only the credit and the rules.
    pub fn to_log(topic: &Topic, options: SubscriptionOptions) -> Self {
        Self::new(topic, None, options)
    }

    fn new(topic: &Topic, consumer: Option<Consumer>, options: SubscriptionOptions) -> Self {
        let subscriber = Subscriber {
            id: SubscriptionId::random(),
            owner: options.owner.clone(),
            group: consumer.as_ref().map(|it| it.group().name().into()),
            rules: options.rules,
        };
        let subscribed = Subscribed {
            namespace: topic.broker().access().namespace().clone(),
            topic: topic.name().into(),
            group: subscriber.group.clone(),
        };
        options.owner.add_subscription(subscriber.id, subscribed);
        Self {
            id: subscriber.id,
            owner: options.owner,
            guard: consumer.as_ref().map(|it| it.group().add_consumer()).into(),
            ready: Cell::new(None),
            topic: topic.clone(),
            consumer,
            rules: options.rules,
            lease_kind: options.lease_kind,
            counts_every_return: options.counts_every_return,
            credit: PushCredit::new(options.limit, options.shared_limit),
            unsettled: UnsettledLeases::new(topic.broker()).into(),
            membership: Membership::join(topic.home(), subscriber),
            burst: Cell::new(0),
            returns_leases_on_drop: Cell::new(true),
        }
    }

    /// Waits for the topic to accept a subscription that has rules. It fails with `Conflict` if
    /// this one or another is exclusive.
    pub async fn admitted(&self) -> Result<()> {
        self.membership.next_status().await?;
        self.set_ready(self.expects_messages());
        Ok(())
    }

    /// Stops competing for messages, so that another subscriber can take over. Its leases stay.
    ///
    /// With `deletes_if_last`, it returns whether it was the last. The topic then takes no
    /// subscriber, and the caller must delete it.
    pub async fn cancel(&self, deletes_if_last: bool) -> bool {
        self.guard.take();
        self.set_ready(false);
        self.membership.cancel(deletes_if_last).await
    }

    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    /// Panics for a subscription to a log.
    pub fn consumer(&self) -> &Consumer {
        self.consumer.as_ref().expect("it subscribes to a group")
    }

    pub fn rules(&self) -> Option<Rules> {
        self.rules
    }

    pub fn lease_kind(&self) -> LeaseKind {
        self.lease_kind
    }

    /// It is not while another is the single active consumer, or has a higher priority and room.
    pub fn is_active(&self) -> bool {
        self.membership.status().is_active
    }

    fn now(&self) -> Time {
        self.topic.broker().shared().now()
    }
}

/// Delivering.
impl Subscription {
    /// Runs `push` whenever the rules let this subscription receive. `push` is cancelled and begun
    /// again when that changes, so it must hold no delivery across an await. It is also begun again
    /// if it meets a partition that is fenced off. Returns why the subscription cannot go on.
    pub async fn while_active(&self, mut push: impl AsyncFnMut() -> Result<Infallible>) -> Error {
        loop {
            let before = self.membership.status();
            self.set_ready(self.expects_messages());
            let changed = async {
                loop {
                    let status = self.membership.next_status().await?;
                    if status.is_active != before.is_active
                        || status.outranks_others != before.outranks_others
                    {
                        return Ok(());
                    }
                }
            };
            let outcome = if before.is_active {
                match select(pin!(push()), pin!(changed)).await {
                    Either::Left((Err(error), _)) => Err(error),
                    Either::Right((outcome, _)) => outcome,
                }
            } else {
                changed.await
            };
            match outcome {
                Ok(()) => {}
                Err(error) if self.is_fence(&error) => self.pause_for_fence().await,
                Err(error) => return error,
            }
        }
    }

    /// Whether `error` is that of a partition which is fenced off, and so may pass.
    pub fn is_fence(&self, error: &Error) -> bool {
        SegmentFault::is_about_file(error) && !self.topic.broker().shared().is_stopping()
    }

    /// Waits until a partition that is fenced off is worth another try.
    pub async fn pause_for_fence(&self) {
        // If the broker stops, the next try says so.
        self.topic.broker().shared().sleep(FENCE_RETRY).await.ok();
    }

    pub fn set_limit(&self, limit: CreditLimit) {
        self.change_credit(|credit| credit.set_limit(limit));
    }

    /// New credit makes it ready at once. A publish may follow right behind, and reach its
    /// partition before the task that pushes has run.
    fn change_credit(&self, change: impl FnOnce(&PushCredit)) {
        let had_credit = self.credit() > 0;
        change(&self.credit);
        let has_credit = self.credit() > 0;
        if has_credit != had_credit {
            self.set_ready(self.expects_messages());
        }
    }

    /// How many more messages may be pushed now.
    pub fn credit(&self) -> usize {
        self.credit.available()
    }

    /// Waits until there is credit, and `writable` has ended. Returns the credit.
    pub async fn await_credit(&self, writable: impl AsyncFn()) -> usize {
        loop {
            let mut has_room = pin!(async {
                self.await_room_for_leases().await;
                writable().await;
            });
            if has_room.as_mut().now_or_never().is_none() {
                self.report_blocked(true);
                has_room.await;
            }
            let credit = self.credit();
            self.report_blocked(credit == 0);
            if credit > 0 {
                return credit;
            }
            self.credit.raised().await;
        }
    }

    fn report_blocked(&self, is_blocked: bool) {
        self.membership.report_blocked(is_blocked);
        self.set_ready(!is_blocked);
    }

    /// One that a higher priority outranks gets the messages that the other has no room for. One
    /// that stands by for a single active subscriber gets none.
    fn expects_messages(&self) -> bool {
        let is_single = (self.rules).is_some_and(|it| it.sharing == Sharing::SingleActive);
        (self.is_active() || !is_single) && self.credit() > 0
    }

    fn set_ready(&self, is_ready: bool) {
        let is_cancelled = self.guard.borrow().is_none();
        let consumer = self.consumer.as_ref().filter(|_| is_ready && !is_cancelled);
        self.ready
            .set(consumer.and_then(|it| it.group().add_ready_consumer()));
    }

    /// Bounds the memory for a client that never settles, and lets its leases run out.
    pub async fn await_room_for_leases(&self) {
        let shared = self.topic.broker().shared();
        while self.lease_kind == LeaseKind::Timed
            && self.unsettled.borrow().len() >= MAX_TIMED_LEASES
            && shared.sleep(LEASES_RETRY).await.is_ok()
        {
            self.unsettled.borrow_mut().remove_expired(self.now());
        }
    }

    /// What to ask the group for, to get up to `max_messages` with this subscription's leases.
    pub fn lease_options(&self, max_messages: usize) -> LeaseOptions {
        LeaseOptions {
            is_endless: self.lease_kind != LeaseKind::Timed,
            holder: Some(self.owner.id),
            ..LeaseOptions::new(max_messages)
        }
    }

    /// Waits for messages, and leases up to `credit` of them. The result is empty if the credit has
    /// been taken away meanwhile.
    pub async fn lease(&self, credit: usize, enough_bytes: usize) -> Result<Vec<Delivery>> {
        let share = match self.membership.status().has_peers {
            true => 1 + self.burst.get() / BURST_SHARE,
            false => usize::MAX,
        };
        let options = LeaseOptions {
            enough_bytes,
            ..self.lease_options(credit.min(share))
        };
        let asked_at = self.now();
        let mut deliveries = self.consumer().lease_async(options).await?;
        // What is delivered at most once cannot go back.
        if !deliveries.first().is_some_and(Delivery::is_settled) {
            for excess in deliveries.drain(self.credit().min(deliveries.len())..) {
                excess.give_back();
            }
        }
        if self.now() - asked_at >= BURST_GAP {
            self.burst.set(0);
        }
        self.burst.update(|burst| burst + deliveries.len());
        Ok(deliveries)
    }

    /// Spends credit on `deliveries`, and hands them over.
    #[inline]
    pub fn push(&self, deliveries: Vec<Delivery>, write: impl FnMut(&Delivery)) {
        self.credit.spend(deliveries.len());
        self.hand_over(deliveries, None, write);
    }

    /// Has `write` send each delivery to the client, and keeps its lease. `lease_ms` is the length
    /// that was asked for, if it is not the group's.
    #[inline]
    pub fn hand_over(
        &self,
        deliveries: Vec<Delivery>,
        lease_ms: Option<u64>,
        mut write: impl FnMut(&Delivery),
    ) {
        let consumer = self.consumer();
        let until = match self.lease_kind {
            LeaseKind::Timed => {
                let lease_ms = lease_ms.unwrap_or_else(|| consumer.group().lease_ms());
                self.now().plus_ms(lease_ms)
            }
            LeaseKind::Endless | LeaseKind::AutoAck => Time::NEVER,
        };
        let mut unsettled = self.unsettled.borrow_mut();
        let mut acked = Vec::new();
        for delivery in deliveries {
            write(&delivery);
            if delivery.is_settled() {
                continue;
            }
            match self.lease_kind {
                LeaseKind::AutoAck => acked.push(delivery.into_receipt()),
                _ => unsettled.insert(delivery.into_receipt(), until),
            }
        }
        unsettled.update_charge();
        // It fails only if the group or the broker has gone, and the leases with it.
        consumer
            .settle_all(&acked, &Verdict::Ack, SyncTiming::AtOnce)
            .ok();
    }

    /// Spends credit on messages that were read from the log.
    pub fn spend_credit(&self, messages: usize) {
        self.credit.spend(messages);
    }
}

/// Settling.
impl Subscription {
    /// Gives one verdict on `receipts`, at once. The future gives the places of those that were
    /// stale.
    pub fn settle(
        &self,
        receipts: &[Receipt],
        verdict: &Verdict,
    ) -> Result<impl Future<Output = Result<Vec<u32>>> + use<>> {
        self.settle_with(receipts, verdict, SyncTiming::AtOnce)
    }

    pub fn settle_with(
        &self,
        receipts: &[Receipt],
        verdict: &Verdict,
        sync: SyncTiming,
    ) -> Result<impl Future<Output = Result<Vec<u32>>> + use<>> {
        verdict.check()?;
        if let Verdict::Extend { lease_ms } = verdict {
            let until = self.now().plus_ms(*lease_ms);
            self.for_each_own(receipts, |unsettled, it| unsettled.extend(it, until));
        } else {
            self.restore_credit(receipts.len());
            self.forget(receipts);
        }
        self.consumer().settle_all(receipts, verdict, sync)
    }

    /// Notes that the client has settled messages. Call it for those that had no lease: those of a
    /// log, or of a group that delivers at most once.
    pub fn restore_credit(&self, messages: usize) {
        if messages > 0 {
            self.change_credit(|credit| credit.restore(messages));
        }
    }

    pub fn has_leases(&self) -> bool {
        self.unsettled.borrow().len() > 0
    }

    /// For leases that have been settled in another way.
    pub fn forget(&self, receipts: &[Receipt]) {
        self.for_each_own(receipts, UnsettledLeases::remove);
    }

    /// Skips the receipts of other groups.
    fn for_each_own(&self, receipts: &[Receipt], change: impl Fn(&mut UnsettledLeases, Receipt)) {
        let group = self.consumer().group().id();
        let mut unsettled = self.unsettled.borrow_mut();
        for receipt in receipts.iter().filter(|receipt| receipt.group == group) {
            change(&mut unsettled, *receipt);
        }
        unsettled.update_charge();
    }

    /// For a client that will settle its leases through another channel.
    pub fn keep_leases_on_drop(&self) {
        self.returns_leases_on_drop.set(false);
    }

    /// Returns deliveries that the client left unsettled, given oldest first.
    ///
    /// A client that was lost had probably started on the oldest, so that one uses an attempt and
    /// can become a dead letter. After a clean close it does so only if that keeps happening. The
    /// others may only have been prefetched, and use none.
    pub fn requeue(&self, receipts: &[Receipt], disconnect: Disconnect) {
        let nack = Nack::retry().delay(Duration::ZERO);
        let (nack, failures) = match disconnect {
            Disconnect::Reclaimed => (nack, 0),
            _ if self.counts_every_return => (
                nack.reason("its consumer's channel returned it without an ack"),
                receipts.len(),
            ),
            Disconnect::Lost => (nack.reason("its consumer's connection was lost"), 1),
            Disconnect::Clean => {
                let nack = Nack {
                    is_clean_close: true,
                    ..nack.reason("its consumers repeatedly closed without settling it")
                };
                (nack, 1)
            }
        };
        let (failed, untouched) = receipts.split_at(receipts.len().min(failures));
        // These fail only if the group or the broker has gone, and the leases with it.
        self.settle(failed, &Verdict::Nack(nack.into())).ok();
        self.settle(untouched, &Verdict::Release).ok();
    }

    pub fn requeue_all(&self, disconnect: Disconnect) {
        if self.has_leases() {
            let group = self.consumer().group().id();
            let receipts = self.unsettled.borrow_mut().take_live(group, self.now());
            self.requeue(&receipts, disconnect);
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.owner.remove_subscription(self.id);
        if self.returns_leases_on_drop.get() {
            self.requeue_all(Disconnect::Lost);
        }
    }
}
