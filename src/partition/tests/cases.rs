//! Single behaviours at the edges of the contract.

use std::time::Duration;

use super::rig::{GROUP, Rig};
use crate::model::config::{GroupConfig, Order, TopicConfig};
use crate::model::ids::{Epoch, GroupId, Offset};
use crate::model::message::Message;
use crate::model::packed::{Attributes, Packed, Packing};
use crate::model::receipt::{LeaseOptions, Nack, Verdict};
use crate::partition::{MoveId, MoveSequence, Room};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_delay_counts_as_delayed_under_total_order() {
    let mut rig = Rig::queue(GroupConfig::default().order(Order::Total));
    rig.publish([Message::new("later").delay(HOUR), Message::new("behind it")]);
    rig.prepare(GROUP);
    let stats = rig.stats(GROUP);
    assert_eq!((stats.delayed, stats.visible), (1, 1));
}

#[test]
fn a_message_is_a_redelivery_only_once_a_lease_has_reached_a_consumer() {
    let mut rig = Rig::queue(GroupConfig::default());
    rig.publish([Message::new("m")]);
    let mut deliver = |verdict| {
        let offer = rig.next().unwrap();
        assert!(rig.settle_one(&offer, verdict));
        offer.is_redelivery
    };
    assert!(!deliver(Verdict::GiveBack));
    assert!(!deliver(Verdict::GiveBack));
    assert!(!deliver(Verdict::Release));
    assert!(deliver(Verdict::GiveBack));
    assert!(deliver(Verdict::Ack));
}

#[test]
fn acking_twice_is_harmless_after_a_seek_back() {
    let mut rig = Rig::new(1, TopicConfig::stream(), GroupConfig::default());
    rig.publish([Message::new("again")]);
    let first = rig.next().unwrap();
    rig.settle_one(&first, Verdict::Release);
    let second = rig.next().unwrap();
    rig.settle_one(&second, Verdict::Ack);
    rig.partition.seek(GROUP, Offset::ZERO, rig.now());
    let third = rig.next().unwrap();
    assert!(rig.settle_one(&third, Verdict::Ack) && rig.settle_one(&third, Verdict::Ack));
}

#[test]
fn an_expired_follower_can_be_extended_once_it_is_first_of_its_key() {
    let mut rig = Rig::queue(GroupConfig::default());
    rig.publish(["a", "b", "c"].map(|body| Message::new(body).ordering_key("k")));
    let run = rig.lease(GROUP, LeaseOptions::new(3).per_key(3));
    rig.settle_one(&run[0], Verdict::Ack);
    rig.wait_ms(30_000);
    rig.tick();
    let extend = Verdict::Extend { lease_ms: 1000 };
    assert!(
        !rig.settle_one(&run[2], extend.clone()),
        "it would overtake the one before"
    );
    assert!(rig.settle_one(&run[1], extend));
    assert!(rig.next().is_none());
}

#[test]
fn followers_keep_their_leases_at_a_timeout() {
    let mut rig = Rig::queue(GroupConfig::default());
    rig.publish(["a", "b", "c"].map(|body| Message::new(body).ordering_key("k")));
    let run = rig.lease(GROUP, LeaseOptions::new(3).per_key(3));
    rig.checkpoint(true);
    rig.restart();
    let timeout = Nack {
        is_timeout: true,
        ..Nack::retry()
    };
    assert!(rig.settle_one(&run[0], Verdict::Nack(timeout.into())));
    assert!(rig.settle_one(&run[1], Verdict::AckInTime));
    assert!(rig.settle_one(&run[2], Verdict::AckInTime));
}

#[test]
fn a_key_is_delivered_again_once_it_is_free_although_memory_is_short() {
    let mut rig = Rig::queue(GroupConfig::default());
    rig.turn.room = Room::None;
    // Only messages of one lane can wait without an entry.
    let message = |number: u32| Message::new(number.to_string()).priority((number % 3) as u8);
    rig.publish((0..1000).map(|number| message(number).ordering_key("k")));
    for number in 0..1000 {
        let lease = rig.next().unwrap();
        assert_eq!(lease.message.body(), number.to_string().as_bytes());
        assert!(rig.next().is_none());
        rig.settle_one(&lease, Verdict::Ack);
    }
}

#[test]
fn a_few_messages_that_must_wait_hold_up_no_other_although_memory_is_short() {
    let mut rig = Rig::queue(GroupConfig::default());
    rig.turn.room = Room::None;
    rig.publish([
        Message::new("later").delay(HOUR),
        Message::new("later").delay(HOUR).ordering_key("a"),
        Message::new("first").ordering_key("b"),
        Message::new("blocked").ordering_key("b"),
        Message::new("last"),
    ]);
    assert_eq!(rig.next().unwrap().message.body(), b"first");
    assert_eq!(rig.next().unwrap().message.body(), b"last");
}

#[test]
fn a_run_is_filled_past_a_message_that_expired_behind_its_key() {
    let mut rig = Rig::queue(GroupConfig::default());
    let message = |body| Message::new(body).ordering_key("k");
    let short_lived = message("brief").ttl(Duration::from_millis(5)).priority(1);
    rig.publish([message("a"), message("b"), short_lived, message("c")]);
    rig.prepare(GROUP);
    rig.wait_ms(20);
    rig.tick();
    let run = rig.lease(GROUP, LeaseOptions::new(3).per_key(3));
    assert_eq!(
        Vec::from_iter(run.iter().map(|offer| offer.message.body())),
        [b"a", b"b", b"c"]
    );
}

#[test]
fn a_tenant_whose_offer_is_recalled_keeps_its_turn() {
    let mut rig = Rig::queue(GroupConfig::default());
    rig.publish(["a", "b", "c", "a", "b", "c"].map(|tenant| Message::null().tenant(tenant)));
    rig.next().unwrap();
    let offers = rig.offer(GROUP, 2);
    rig.recall_all();
    assert_eq!(rig.next().unwrap().message.offset, offers[0].message.offset);
}

#[test]
fn reader_of_the_log_gets_past_each_block_of_replays_without_needing_the_next() {
    let mut rig = Rig::queue(GroupConfig::default());
    let mut plain = Vec::new();
    let mut replay = Vec::new();
    Packing::of(&Message::new("m"), Default::default)
        .unwrap()
        .write_to(&mut plain);
    Packed::trusted(&plain)
        .repack(&Attributes {
            audience: Some(GROUP),
            ..Attributes::default()
        })
        .write_to(&mut replay);
    for serial in 1..=2 {
        rig.partition.accept_moves(
            MoveId {
                source: (GroupId(0), 0),
                sequence: MoveSequence::new(Epoch(1), serial),
            },
            replay.clone().into(),
            rig.now(),
        );
    }
    rig.checkpoint(true);
    rig.restart();
    let options = crate::partition::FetchOptions {
        max_bytes: Some(1000),
        isolation: crate::partition::Isolation::Committed,
        takes_zstd: true,
    };
    let fetched = rig.run_to_completion(|partition, _| partition.fetch(Offset::ZERO, options));
    assert_eq!((fetched.runs.len(), fetched.next), (0, Offset(1)));
}

#[test]
fn moves_of_a_later_boot_are_numbered_higher_however_many_offers_came_before() {
    let mut rig = Rig::queue(GroupConfig::default());
    rig.publish([Message::new("first"), Message::new("second")]);
    // Seven months of a million offers a second.
    rig.partition.groups.skip_tokens(1 << 45);
    for _ in 0..2 {
        let lease = rig.next().unwrap();
        assert!(rig.settle_one(&lease, Verdict::Nack(Nack::permanent().into())));
        rig.restart();
    }
    let moves = rig.run_to_completion(|partition, _| partition.pending_moves(GROUP));
    let in_order = Vec::from_iter(moves.iter().map(|moved| moved.message.offset()));
    assert_eq!(in_order, [0, 1]);
}

#[test]
fn target_takes_each_new_move_however_often_the_source_has_been_started() {
    let mut source = Rig::queue(GroupConfig::default());
    let mut target = Rig::queue(GroupConfig::default());
    let origin = (GROUP, 0);
    for epoch in [2, (1 << 20) - 1, 1 << 20, (1 << 20) + 1, 1 << 31] {
        source.restart_at(Epoch(epoch));
        source.publish([Message::new("fails")]);
        let lease = source.next().unwrap();
        assert!(source.settle_one(&lease, Verdict::Nack(Nack::permanent().into())));
        source.checkpoint(false);
        source.restart();

        let moves = source.run_to_completion(|partition, _| partition.pending_moves(GROUP));
        let sequence = moves[0].sequence;
        assert!(
            sequence > target.partition.last_arrival(origin),
            "a move of epoch {epoch} is taken for a repeat"
        );
        let id = MoveId {
            source: origin,
            sequence,
        };
        let packed = moves[0].message.bytes.clone();
        target.partition.accept_moves(id, packed, target.now());
        target.restart();
        assert_eq!(target.partition.last_arrival(origin), sequence);
        source
            .partition
            .finish_moves(GROUP, &[sequence], false, source.now());
        assert!(!source.partition.has_moves(GROUP));
    }
}
