//! The consumers of the planned topics, and an operator who replays their dead letters.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, join_all, select};

use crate::runtime::Host;
use crate::sim::client::{Client, Phase};
use crate::sim::history::Serial;
use crate::sim::plan::{GroupIndex, LEASE, group_name};
use crate::{Cursor, Delivery, ErrorKind, Group, LeaseOptions, Receipt, Result, Selection, Topic};

/// A lease that a consumer has left running.
pub struct SavedReceipt {
    index: GroupIndex,
    serial: Serial,
    receipt: Receipt,
}

enum Action {
    SaveReceipt,
    Release,
    Nack,
    Ack,
}

pub fn start(client: &Client, index: GroupIndex) {
    // Some runs have no consumer at all, so that a backlog goes to segments.
    let consumers = match client.phase() {
        Phase::Faults => client.sim.pick(&[0, 1, 3]),
        Phase::Drain => 3,
    };
    for _ in 0..consumers {
        client.spawn_loop(async move |client| consume(client, index).await);
    }
    if !client.plans[index.topic].has_dead_letters(index.group) {
        client.spawn_loop(async move |client| ack_saved_receipt(client, index).await);
    } else if client.phase() == Phase::Drain || client.sim.one_in(2) {
        client.spawn_loop(async move |client| replay(client, index).await);
    }
}

fn open(client: &Client, index: GroupIndex) -> Result<Group> {
    let topic = client.broker.open_topic(&client.plans[index.topic].name)?;
    topic.open_group(&group_name(index.group))
}

/// Waits for one message or for several. Some waits are cancelled, which must lose nothing. The
/// others have no timer, so that a lost wake-up hangs.
pub async fn receive(client: &Client, group: &Group) -> Result<Vec<Delivery>> {
    let consumer = group.consumer()?;
    let max_messages = client.sim.pick(&[1, 1, 8, 50]);
    let receiving = async {
        match max_messages {
            1 => Ok(vec![consumer.recv_async().await?]),
            _ => consumer.lease_async(LeaseOptions::new(max_messages)).await,
        }
    };
    let timeout = if client.sim.one_in(4) {
        client.sim.sleep_up_to(2000)
    } else {
        client.sim.sleep(Duration::MAX)
    };
    match select(pin!(receiving), timeout).await {
        Either::Left((deliveries, _)) => deliveries,
        Either::Right(_) => Ok(Vec::new()),
    }
}

async fn consume(client: &Client, index: GroupIndex) -> Result<()> {
    let group = open(client, index)?;
    let mut settlements = Vec::new();
    for delivery in receive(client, &group).await? {
        let serial = client.messages().deliver(index, &delivery);
        settlements.push(settle(client, group.topic(), index, serial, delivery));
    }
    for outcome in join_all(settlements).await {
        client.allowed_errors.check(outcome);
    }
    Ok(())
}

fn choose_action(client: &Client) -> Action {
    if client.phase() == Phase::Drain {
        return Action::Ack;
    }
    match client.sim.rng().u32(..40) {
        0..2 => Action::SaveReceipt,
        2..4 => Action::Release,
        4..10 => Action::Nack,
        10.. => Action::Ack,
    }
}

async fn settle(
    client: &Client,
    topic: &Topic,
    index: GroupIndex,
    serial: Serial,
    delivery: Delivery,
) -> Result<()> {
    let group = index.group;
    let partition = delivery.partition();
    client.record_if_remote(topic, partition, "a cross-shard delivery");
    client.sim.sleep_up_to(500).await;
    if client.phase() == Phase::Faults && client.sim.one_in(150) {
        extend_and_hold(client, topic, group, serial, &delivery).await;
    }
    match choose_action(client) {
        Action::SaveReceipt => client.saved_receipts.borrow_mut().push(SavedReceipt {
            index,
            serial,
            receipt: delivery.into_receipt(),
        }),
        Action::Release => {
            client.messages().send_return(group, serial);
            delivery.release()?.await?;
        }
        Action::Nack => {
            let attempt = delivery.attempt();
            client.messages().send_return(group, serial);
            delivery.nack()?.await?;
            client.messages().confirm_nack(group, serial, attempt);
            client.record_if_remote(topic, partition, "a cross-shard nack");
        }
        Action::Ack => {
            client.messages().send_ack(group, serial);
            delivery.ack()?.await?;
            client.messages().confirm_ack(group, serial);
            client.record_if_remote(topic, partition, "a cross-shard ack");
        }
    }
    Ok(())
}

/// The history checks that no other consumer gets the message meanwhile. It returns no error, since
/// the caller would then drop the delivery, and that is a nack.
async fn extend_and_hold(
    client: &Client,
    topic: &Topic,
    group: usize,
    serial: Serial,
    delivery: &Delivery,
) {
    let extension = 2 * LEASE;
    let last_leased_moment = client
        .messages()
        .now()
        .plus(extension - Duration::from_micros(1));
    let outcome = async { delivery.extend(extension)?.await }.await;
    if client.allowed_errors.check(outcome).is_some() {
        client
            .messages()
            .confirm_extension(group, serial, last_leased_moment);
        client.sim.record("an extended lease");
        client.record_if_remote(topic, delivery.partition(), "a cross-shard extension");
        client.sim.sleep_up_to(extension.as_micros() as u64).await;
    }
}

/// Acks the group's newest saved receipt, and lets the leases of the others run out.
async fn ack_saved_receipt(client: &Client, index: GroupIndex) -> Result<()> {
    client.sim.sleep_up_to(60_000).await;
    let newest = client
        .saved_receipts
        .borrow_mut()
        .extract_if(.., |saved| saved.index == index)
        .last();
    let Some(saved) = newest else {
        return Ok(());
    };
    client.messages().send_ack(index.group, saved.serial);
    open(client, index)?.consumer()?.ack(saved.receipt)?.await?;
    client.messages().confirm_ack(index.group, saved.serial);
    client.sim.record("an ack by a saved receipt");
    Ok(())
}

async fn replay(client: &Client, index: GroupIndex) -> Result<()> {
    client.sim.sleep_up_to(100_000).await;
    let group = open(client, index)?;
    let page = group.dead_letters_async(Cursor::default(), 50).await?;
    client
        .messages()
        .check_distinct(index.topic, &page.messages);
    match group.replay_async(Selection::all()).await {
        Ok(replayed) => (0..replayed).for_each(|_| client.sim.record("a replayed dead letter")),
        Err(error) if error.kind() == ErrorKind::Full => {}
        Err(error) => return Err(error),
    }
    Ok(())
}
