//! What becomes of a row, and when.

use tolva::{HeaderValue, TopicConfig};

use crate::rig::{Rig, bodies, insert, messages};

#[test]
fn a_row_becomes_a_message_with_its_key_and_typed_headers() {
    let mut rig = Rig::new();
    let events = rig.topic("events", TopicConfig::default());
    rig.run(
        r#"INSERT INTO outbox (topic, ordering_key, headers, body) VALUES
           ('events', 'user-7', '{"trace": "a41f", "n": 2, "huge": 18446744073709551615, "list": [0.5, true]}', 'é\n'),
           ('events', NULL, NULL, NULL)"#,
    );
    let uid: String = rig
        .sql
        .query_one("SELECT uid::text FROM outbox WHERE id = 1", &[])
        .unwrap()
        .get(0);
    let _relay = rig.relay(&[]);
    rig.wait_until_left(&[]);

    let [full, bare] = &messages(&events)[..] else {
        panic!("there are not two messages")
    };
    assert_eq!(
        (full.body(), full.ordering_key()),
        (r"é\n".as_bytes(), Some(&b"user-7"[..]))
    );
    assert_eq!(full.dedupe_key(), Some(format!("1:{uid}").as_bytes()));
    let list = HeaderValue::List(vec![0.5.into(), true.into()]);
    let expected = ["a41f".into(), 2.into(), "18446744073709551615".into(), list];
    assert_eq!(
        ["trace", "n", "huge", "list"].map(|name| full.header(name).unwrap()),
        expected
    );
    assert_eq!(
        (bare.body_bytes(), bare.ordering_key(), bare.headers()),
        (None, None, vec![])
    );
}

#[test]
fn a_number_in_a_header_keeps_its_digits() {
    let mut rig = Rig::new();
    let events = rig.topic("events", TopicConfig::default());
    let headers = r#"{"ids": [-123456789012345678901234567890], "ratio": 0.21291890726713458}"#;
    rig.run(&format!(
        "INSERT INTO outbox (topic, headers) VALUES ('events', '{headers}')"
    ));
    let _relay = rig.relay(&[]);
    rig.wait_until_left(&[]);

    let message = &messages(&events)[0];
    assert_eq!(
        message.header("ids"),
        Some(HeaderValue::List(vec![
            "-123456789012345678901234567890".into()
        ]))
    );
    assert_eq!(
        message.header("ratio"),
        Some(0.212_918_907_267_134_58.into())
    );
}

#[test]
fn tables_of_any_body_type_share_a_topic_though_their_ids_are_the_same() {
    let mut rig = Rig::new();
    let events = rig.topic("events", TopicConfig::default());
    rig.run(r#"CREATE SCHEMA "Shop""#);
    rig.create_table(&["--ddl", "jsonb", "--table", "Shop.outbox"]);
    rig.create_table(&["--ddl", "bytea", "--table", "raw"]);
    let _relays = ["Shop.outbox", "raw"].map(|table| rig.relay(&["--table", table]));
    for (table, body) in [
        (r#""Shop".outbox"#, r#"{"a":1}"#),
        ("raw", r"\x00ff"),
        ("raw", "again"),
    ] {
        rig.run(&format!(
            "INSERT INTO {table} (id, topic, body) OVERRIDING SYSTEM VALUE VALUES (1, 'events', '{body}')"
        ));
        rig.wait_until(&format!("NOT EXISTS (SELECT FROM {table})"));
    }
    let stored = messages(&events);
    assert_eq!(
        Vec::from_iter(stored.iter().map(|it| it.body())),
        [&br#"{"a": 1}"#[..], b"\x00\xff", b"again"]
    );
}

#[test]
fn a_row_that_commits_after_a_later_one_is_not_skipped() {
    let mut rig = Rig::new();
    let events = rig.topic("events", TopicConfig::default());
    let _relay = rig.relay(&[]);
    let mut session = rig.session();
    let mut slow = session.transaction().unwrap();
    insert(&mut slow, ("events", "a", "slow"));
    rig.insert(&[("events", "b", "quick")]);
    rig.wait_until_left(&[]);
    slow.commit().unwrap();
    rig.wait_until_left(&[]);
    assert_eq!(bodies(&events), ["quick", "slow"]);
}

#[test]
fn a_notify_wakes_the_relay_and_polling_stands_in_for_a_lost_one() {
    let mut rig = Rig::new();
    let events = rig.topic("events", TopicConfig::default());
    for (flags, body) in [
        (&["--poll", "1h", "--takeover", "3h"][..], "notified"),
        (&["--poll", "50ms"], "polled"),
    ] {
        let _relay = rig.relay(flags);
        let sessions = rig.relay_sessions();
        rig.wait_until(&format!(
            "SELECT bool_and(state = 'idle' AND query LIKE 'SELECT id,%') {sessions}"
        ));
        rig.insert(&[("events", "a", body)]);
        rig.wait_until_left(&[]);
        rig.run("ALTER TABLE outbox DISABLE TRIGGER notify_relay");
    }
    assert_eq!(bodies(&events), ["notified", "polled"]);
}

#[test]
fn rows_beyond_a_batch_and_the_client_s_window_all_arrive() {
    let mut rig = Rig::new();
    let events = rig.topic("events", TopicConfig::default());
    rig.run("INSERT INTO outbox (topic, body) SELECT 'events', repeat('x', 1 << 20) FROM generate_series(1, 10)");
    let _relay = rig.relay(&[]);
    rig.wait_until_left(&[]);
    assert_eq!(
        Vec::from_iter(messages(&events).iter().map(|it| it.body().len())),
        [1 << 20; 10]
    );
}
