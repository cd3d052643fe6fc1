//! Rows that the broker will not take, now or ever.

use tolva::{Overflow, Schema, TopicConfig};

use crate::rig::{Rig, bodies, logs};

#[test]
fn a_row_that_cannot_be_published_holds_its_key_and_no_other() {
    let mut rig = Rig::new();
    let events = rig.topic("events", TopicConfig::default());
    rig.run(
        "INSERT INTO outbox (topic, ordering_key, headers, body) VALUES
         ('events', 'a', NULL, 'a1'), ('events', 'a', NULL, repeat('x', (16 << 20) + 1)), ('events', 'a', NULL, 'a3'),
         ('events', 'b', '[]', 'b1'), ('events', 'b', NULL, 'b2'),
         ('events', NULL, '7', 'no key'), ('events', 'c', NULL, 'c1'), ('events', NULL, NULL, 'free')",
    );
    let relay = rig.relay(&["--poll", "50ms"]);
    rig.wait_until_left(&[2, 3, 4, 5, 6]);
    logs(
        &relay,
        "row 2 is held, which also blocks later rows with its key: \
         the body is 16777217 bytes; the limit is 16 MiB",
    );
    rig.wait_until(
        "SELECT attempts > 1 AND error LIKE 'headers must be an object%' FROM outbox WHERE id = 4",
    );
    assert_eq!(bodies(&events), ["a1", "c1", "free"]);

    rig.run("UPDATE outbox SET body = 'a2', retry_at = NULL WHERE id = 2");
    rig.wait_until_left(&[4, 5, 6]);
    rig.run("DELETE FROM outbox WHERE id = 4");
    rig.wait_until_left(&[6]);
    assert_eq!(bodies(&events)[3..], ["a2", "a3", "b2"]);
}

#[test]
fn a_row_that_does_not_fit_the_schema_is_held_with_the_failing_field() {
    let mut rig = Rig::new();
    let events = rig.topic("events", TopicConfig::default());
    events
        .add_schema(Schema::json_schema(
            r#"{"properties": {"total": {"type": "number"}}}"#,
        ))
        .unwrap();
    rig.insert(&[
        ("events", "a", r#"{"total": "x"}"#),
        ("events", "a", "{}"),
        ("events", "b", r#"{"total": 1}"#),
    ]);
    let _relay = rig.relay(&[]);
    rig.wait_until_left(&[1, 2]);
    rig.wait_until("SELECT error LIKE '%total%' FROM outbox WHERE id = 1");
    assert_eq!(bodies(&events), [r#"{"total": 1}"#]);
}

#[test]
fn rows_for_a_missing_topic_wait_until_it_is_made() {
    let mut rig = Rig::new();
    let events = rig.topic("events", TopicConfig::default());
    rig.insert(&[
        ("later", "a", "1"),
        ("later", "a", "2"),
        ("events", "a", "other"),
    ]);
    let relay = rig.relay(&[]);
    rig.wait_until_left(&[1, 2]);
    logs(&relay, "row 1 is held");
    logs(&relay, "create it with `tolva topic create later`");

    let later = rig.topic("later", TopicConfig::default());
    rig.wait_until_left(&[]);
    assert_eq!(
        [bodies(&later), bodies(&events)],
        [vec!["1", "2"], vec!["other"]]
    );
}

#[test]
fn a_refused_row_is_not_overtaken_by_a_smaller_one_that_would_fit() {
    let mut rig = Rig::new();
    let config = TopicConfig::default()
        .max_bytes(4000)
        .overflow(Overflow::Reject);
    let events = rig.topic("events", config.clone());
    let large = "x".repeat(3000);
    rig.insert(&[
        ("events", "a", &large),
        ("events", "a", &large),
        ("events", "a", "small"),
    ]);
    let _relay = rig.relay(&[]);
    rig.wait_until("SELECT error IS NOT NULL FROM outbox WHERE id = 2");
    assert_eq!(bodies(&events), [&*large]);

    events.configure(config.max_bytes(None)).unwrap();
    rig.wait_until_left(&[]);
    assert_eq!(bodies(&events), [&large, &large, "small"]);
}

#[test]
fn a_full_topic_that_blocks_holds_up_no_other() {
    let mut rig = Rig::new();
    let full = rig.topic("full", TopicConfig::default().max_messages(1));
    let events = rig.topic("events", TopicConfig::default());
    rig.insert(&[("full", "a", "1"), ("full", "a", "2"), ("full", "a", "3")]);
    let _relay = rig.relay(&[]);
    rig.wait_until_left(&[2, 3]);
    rig.insert(&[("events", "a", "other")]);
    rig.wait_until_left(&[2, 3]);
    assert_eq!(bodies(&events), ["other"]);

    full.configure(TopicConfig::default()).unwrap();
    rig.wait_until_left(&[]);
    assert_eq!(bodies(&full), ["1", "2", "3"]);
}
