//! Databases that are not in UTF-8, and text in them that has no UTF-8 form.

use tolva::TopicConfig;

use crate::rig::{Rig, bodies, logs, messages};

#[test]
fn text_with_no_utf8_form_holds_its_own_row_and_key_and_no_other() {
    // Each has the bytes of "é", and a byte that stands for no character.
    for (encoding, good, bad) in [
        ("SQL_ASCII", r"\xc3\xa9", r"\xff"),
        ("WIN1252", r"\xe9", r"\x81"),
    ] {
        let mut rig = Rig::with_encoding(encoding);
        let events = rig.topic("events", TopicConfig::default());
        rig.run(&format!(
            r#"INSERT INTO outbox (topic, ordering_key, headers, body) VALUES
               ('events', E'{good}', E'{{"h": "{good}"}}', E'{good}1'),
               ('events', E'{good}', NULL, E'{bad}'),
               ('events', E'{good}', NULL, E'{good}3'),
               (E'{bad}', NULL, NULL, 'topic'),
               ('events', E'{bad}', NULL, 'key'),
               ('events', NULL, E'{{"h": "{bad}"}}', 'headers'),
               ('events', 'other', NULL, 'other')"#
        ));
        let relay = rig.relay(&["--poll", "50ms"]);
        rig.wait_until_left(&[2, 3, 4, 5, 6]);
        logs(&relay, "row 2 is held");
        for (id, column) in [
            (2, "body"),
            (4, "topic"),
            (5, "ordering_key"),
            (6, "headers"),
        ] {
            rig.wait_until(&format!(
                "SELECT error LIKE '%{column}%UTF-8%' FROM outbox WHERE id = {id}"
            ));
        }
        let first = &messages(&events)[0];
        assert_eq!(first.ordering_key(), Some("é".as_bytes()));
        assert_eq!(first.header("h"), Some("é".into()));

        rig.run("UPDATE outbox SET body = 'é2', retry_at = NULL WHERE id = 2");
        rig.wait_until_left(&[4, 5, 6]);
        assert_eq!(bodies(&events), ["é1", "other", "é2", "é3"], "{encoding}");
    }
}

#[test]
fn a_binary_body_is_never_converted() {
    let mut rig = Rig::with_encoding("WIN1252");
    let events = rig.topic("événements", TopicConfig::default());
    rig.create_table(&["--ddl", "bytea", "--table", "raw"]);
    rig.run(r"INSERT INTO raw (topic, body) VALUES ('événements', '\xe981')");
    let _relay = rig.relay(&["--table", "raw"]);
    rig.wait_until("NOT EXISTS (SELECT FROM raw)");
    assert_eq!(messages(&events)[0].body(), b"\xe9\x81");
}
