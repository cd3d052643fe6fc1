use bytes::Bytes;

use super::{Group, Joined, Member, PendingReply};
use crate::model::time::Time;
use crate::server::kafka::error::{ErrorCode, KafkaResult};
use crate::server::kafka::wire::request::MemberIdentity;

fn member(id: &str, instance: Option<&str>) -> Member {
    let protocols = vec![("range".to_owned(), Bytes::new())];
    let instance = instance.map(str::to_owned);
    Member {
        id: id.to_owned(),
        instance,
        protocols,
        session_ms: 1000,
        rebalance_ms: 5000,
        ..Member::default()
    }
}

fn identity(id: &str, generation: i32) -> MemberIdentity<'_> {
    MemberIdentity {
        group: "g",
        generation,
        id,
        instance: None,
    }
}

fn join(group: &mut Group, member: Member, is_new: bool, ms: u64) -> PendingReply<Joined> {
    group.tick(Time::from_ms(ms));
    group
        .join(member, is_new, "consumer", Time::from_ms(ms))
        .unwrap()
}

fn code<T>(outcome: KafkaResult<T>) -> Option<ErrorCode> {
    outcome.err().map(|error| error.code)
}

/// Generation 1 at 200 ms, with the leader `a`, and `b` whose instance is `static`.
fn stable() -> Group {
    let mut group = Group::default();
    let now = Time::from_ms(200);
    let a = join(&mut group, member("a", None), true, 0);
    let b = join(&mut group, member("b", Some("static")), true, 100);
    assert_eq!((a.len(), group.next_deadline(Time::from_ms(100))), (0, now));
    group.tick(now);
    assert_eq!(
        [a, b].map(|wait| wait.try_recv().unwrap().unwrap().members.len()),
        [2, 0]
    );
    let follower = group.sync(identity("b", 1), &[], now).unwrap();
    assert_eq!(
        code(group.may_commit(identity("b", 1), now)),
        Some(ErrorCode::RebalanceInProgress)
    );
    group
        .sync(identity("a", 1), &[("a", b"0"), ("b", b"1")], now)
        .unwrap();
    assert_eq!(follower.try_recv().unwrap().unwrap(), "1");
    group
}

#[test]
fn newcomer_waits_for_the_others_but_not_for_one_that_has_died() {
    let mut group = stable();
    let c = join(&mut group, member("c", None), true, 300);
    assert_eq!(
        code(group.heartbeat(identity("a", 1), Time::from_ms(400))),
        Some(ErrorCode::RebalanceInProgress)
    );
    assert_eq!(
        code(group.may_commit(identity("a", 1), Time::from_ms(400))),
        None
    );
    let a = join(&mut group, member("a", None), false, 400);
    assert_eq!(
        (c.len(), group.next_deadline(Time::from_ms(400))),
        (0, Time::from_ms(1200))
    );
    group.tick(Time::from_ms(1200));
    assert_eq!(
        [a, c].map(|wait| wait.try_recv().unwrap().unwrap().generation),
        [2, 2]
    );
    assert_eq!(
        code(group.may_commit(identity("a", 1), Time::from_ms(1200))),
        Some(ErrorCode::IllegalGeneration)
    );
    assert_eq!(
        code(group.may_commit(identity("b", 2), Time::from_ms(1200))),
        Some(ErrorCode::UnknownMemberId)
    );
}

#[test]
fn leader_that_never_assigns_is_dropped_though_it_sends_heartbeats() {
    let mut group = stable();
    drop([
        join(&mut group, member("a", None), false, 300),
        join(&mut group, member("b", Some("static")), false, 300),
    ]);
    let follower = group
        .sync(identity("b", 2), &[], Time::from_ms(300))
        .unwrap();
    group
        .heartbeat(identity("a", 2), Time::from_ms(5299))
        .unwrap();
    group.tick(Time::from_ms(5300));
    assert_eq!(
        code(follower.try_recv().unwrap()),
        Some(ErrorCode::RebalanceInProgress)
    );
    assert_eq!(
        join(&mut group, member("b", Some("static")), false, 5301)
            .try_recv()
            .unwrap()
            .unwrap()
            .leader,
        "b"
    );
}

#[test]
fn restarted_static_member_keeps_its_assignment_and_fences_its_old_self() {
    let mut group = stable();
    let now = Time::from_ms(300);
    assert_eq!(
        join(&mut group, member("b2", Some("static")), true, 300)
            .try_recv()
            .unwrap()
            .unwrap()
            .generation,
        1
    );
    assert_eq!(
        group
            .sync(identity("b2", 1), &[], now)
            .unwrap()
            .try_recv()
            .unwrap()
            .unwrap(),
        "1"
    );
    assert_eq!(code(group.heartbeat(identity("a", 1), now)), None);
    let old = MemberIdentity {
        instance: Some("static"),
        ..identity("b", 1)
    };
    assert_eq!(
        code(group.heartbeat(old, now)),
        Some(ErrorCode::FencedInstanceId)
    );
}

#[test]
fn non_member_can_neither_commit_nor_join_with_another_protocol() {
    let mut group = stable();
    let now = Time::from_ms(300);
    assert_eq!(
        code(group.may_commit(identity("", -1), now)),
        Some(ErrorCode::UnknownMemberId)
    );
    let odd = Member {
        protocols: vec![("sticky".to_owned(), Bytes::new())],
        ..member("c", None)
    };
    assert_eq!(
        code(group.join(odd, true, "consumer", now)),
        Some(ErrorCode::InconsistentGroupProtocol)
    );
    assert_eq!(group.state(), "Stable");
}
