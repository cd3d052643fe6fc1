//! Eight writers, while two relays and the broker are killed at random. `TOLVA_SEED` repeats a
//! run's choices.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use rustix::process::Signal;
use tolva::TopicConfig;
use tolva::client::Topic;

use crate::rig::{Rig, bodies, insert, logs};
use crate::support::{Process, eventually};

const WRITERS: usize = 8;
const ACCOUNTS: i32 = 200;
const KILLS: usize = 18;
/// Writers are held to this backlog, so that the test takes as long on a machine where they outrun
/// the relay.
const MOST_BACKLOG: i64 = 2000;

/// Each row raises its account's version under that account's lock, so versions are the order to
/// keep. Returns how many transactions it rolled back.
fn write(mut session: postgres::Client, mut dice: Rng, is_over: &AtomicBool) -> usize {
    let mut rollbacks = 0;
    while !is_over.load(Ordering::Relaxed) {
        eventually("the backlog to shrink", || {
            let backlog: i64 = session
                .query_one("SELECT count(*) FROM outbox", &[])
                .unwrap()
                .get(0);
            (backlog < MOST_BACKLOG).then_some(())
        });
        let mut transaction = session.transaction().unwrap();
        let commits = dice.usize(..5) > 0;
        let mut accounts = Vec::from_iter((0..dice.usize(1..8)).map(|_| dice.i32(0..ACCOUNTS)));
        // Locks taken in one order cannot deadlock.
        accounts.sort_unstable();
        for account in accounts {
            let raise = "UPDATE accounts SET version = version + 1 WHERE id = $1 RETURNING version";
            let version: i32 = transaction.query_one(raise, &[&account]).unwrap().get(0);
            let body = if commits {
                format!("{account} {version}")
            } else {
                "rolled back".to_owned()
            };
            insert(&mut transaction, ("events", &account.to_string(), &body));
        }
        if commits {
            transaction.commit()
        } else {
            transaction.rollback()
        }
        .unwrap();
        rollbacks += usize::from(!commits);
    }
    rollbacks
}

/// Returns once it works or stands by, since one that has yet to connect would not outlive the
/// broker.
fn start_relay(rig: &Rig) -> Process {
    let relay = rig.spawn_relay(&[]);
    logs(&relay, "\"outbox\" in");
    relay
}

/// Each kill comes a random number of rows after the last, so rows are moving when it does.
fn kill_at_random(rig: &mut Rig, events: &Topic, dice: &mut Rng) {
    let mut relays = [start_relay(rig), start_relay(rig)];
    let mut victims = Vec::from_iter(["relay", "broker", "both"].into_iter().cycle().take(KILLS));
    dice.shuffle(&mut victims);
    for victim in victims {
        let stored = || events.stats().unwrap().messages;
        let due = stored() + dice.u64(1..600);
        eventually("more rows to arrive", || (stored() >= due).then_some(()));
        if victim != "relay" {
            rig.server.process.signal(Signal::KILL);
        }
        // Whichever has had the lock, and not the one that stands by.
        let working = relays
            .iter()
            .position(|relay| relay.log().contains("relaying"))
            .filter(|_| victim != "broker");
        working.inspect(|at| relays[*at].signal(Signal::KILL));
        if victim != "relay" {
            rig.server.restart();
        }
        if let Some(at) = working {
            relays[at] = start_relay(rig);
        }
    }
}

#[test]
fn every_committed_row_arrives_once_and_in_order_and_no_other() {
    let seed = std::env::var("TOLVA_SEED")
        .map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
    println!("TOLVA_SEED={seed}");
    let mut rig = Rig::new();
    let mut dice = Rng::with_seed(seed);
    let is_over = AtomicBool::new(false);
    let events = rig.topic("events", TopicConfig::default().partitions(4));
    rig.run("CREATE TABLE accounts (id integer PRIMARY KEY, version integer NOT NULL DEFAULT 0)");
    rig.run(&format!(
        "INSERT INTO accounts SELECT generate_series(0, {ACCOUNTS} - 1)"
    ));

    let rollbacks: usize = std::thread::scope(|scope| {
        let writers = [(); WRITERS].map(|()| {
            let session = rig.session();
            let dice = dice.fork();
            let is_over = &is_over;
            scope.spawn(move || write(session, dice, is_over))
        });
        kill_at_random(&mut rig, &events, &mut dice);
        is_over.store(true, Ordering::Relaxed);
        let _relay = rig.relay(&[]);
        let rollbacks = writers
            .into_iter()
            .map(|writer| writer.join().unwrap())
            .sum();
        rig.wait_until_left(&[]);
        rollbacks
    });

    let bodies = bodies(&events);
    let mut arrived = BTreeMap::<i32, i32>::new();
    for body in &bodies {
        assert_ne!(body, "rolled back");
        let (account, version) = body.split_once(' ').unwrap();
        let last = arrived.entry(account.parse().unwrap()).or_default();
        *last += 1;
        assert_eq!(
            version.parse(),
            Ok(*last),
            "account {account} has a row twice, late or missing"
        );
    }
    let committed = rig
        .sql
        .query("SELECT id, version FROM accounts WHERE version > 0", &[])
        .unwrap();
    assert_eq!(
        arrived,
        committed
            .iter()
            .map(|row| (row.get(0), row.get(1)))
            .collect()
    );
    assert!(rollbacks > 0);
    println!(
        "{} rows arrived through {KILLS} kills, beside {rollbacks} rollbacks",
        bodies.len()
    );
}
