//! Tables on which a statement succeeds without seeing or changing every row: row-level security,
//! triggers and rules.

use std::time::Duration;

use tolva::TopicConfig;
use tolva::client::Topic;

use crate::rig::{Rig, assert_stops, bodies, logs};
use crate::support::Process;

const SKIP_ROW: &str =
    "CREATE FUNCTION skip_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'";

/// The outbox has two rows. The topic has no dedupe window, so it stores every copy that is sent.
fn two_rows() -> (Rig, Topic) {
    let mut rig = Rig::new();
    let events = rig.topic(
        "events",
        TopicConfig::default().dedupe_window(Duration::ZERO),
    );
    rig.insert(&[("events", "a", "1"), ("events", "b", "2")]);
    (rig, events)
}

/// Creates a role that has the relay's grants and does not own the table. Roles are shared by all
/// databases.
fn create_role(rig: &mut Rig) -> String {
    let role = format!("relay_{}", rig.database);
    rig.run(&format!("CREATE ROLE {role} LOGIN PASSWORD 'relay'; GRANT SELECT, UPDATE, DELETE ON outbox TO {role}"));
    role
}

fn spawn_relay_as(rig: &Rig, role: &str) -> Process {
    let address = rig.url.split_once('@').unwrap().1;
    Process::spawn(&mut rig.command(&[&format!(
        "postgres://{role}:relay@{address}?sslmode=disable"
    )]))
}

#[test]
fn row_level_security_that_could_hide_or_keep_a_row_stops_the_relay_before_it_publishes() {
    let (mut rig, events) = two_rows();
    let role = create_role(&mut rig);
    rig.run("ALTER TABLE outbox ENABLE ROW LEVEL SECURITY");
    let cases: [(&[&str], _); _] = [
        (&[], "SELECT every row"),
        (&["TO tolva USING (true)"], "SELECT every row"),
        (&["USING (ordering_key = 'a')"], "SELECT every row"),
        (&["FOR SELECT USING (true)"], "DELETE every row"),
        (
            &["FOR SELECT USING (true)", "FOR DELETE USING (true)"],
            "UPDATE every row",
        ),
        (
            &["USING (true) WITH CHECK (error IS NULL)"],
            "UPDATE every row",
        ),
        (
            &["USING (true)", "AS RESTRICTIVE FOR DELETE USING (id > 1)"],
            "restrictive policy \"p1\"",
        ),
    ];
    for (policies, cause) in cases {
        for (index, policy) in policies.iter().enumerate() {
            rig.run(&format!("CREATE POLICY p{index} ON outbox {policy}"));
        }
        assert_stops(spawn_relay_as(&rig, &role), &["row-level security", cause]);
        rig.run("DROP POLICY IF EXISTS p0 ON outbox; DROP POLICY IF EXISTS p1 ON outbox");
    }
    assert!(bodies(&events).is_empty());
    assert_eq!(rig.left(), [1, 2]);
}

#[test]
fn the_policy_that_the_error_suggests_lets_the_relay_work() {
    let (mut rig, events) = two_rows();
    let role = create_role(&mut rig);
    rig.run("ALTER TABLE outbox ENABLE ROW LEVEL SECURITY; CREATE POLICY tenants ON outbox USING (topic = user)");
    let mut refused = spawn_relay_as(&rig, &role);
    assert_eq!(refused.exit_code(), Some(1));
    rig.run(refused.log().split('`').nth(1).unwrap());

    let _relay = spawn_relay_as(&rig, &role);
    rig.wait_until_left(&[]);
    assert_eq!(bodies(&events), ["1", "2"]);
}

#[test]
fn a_role_may_get_past_row_level_security_through_a_group_or_bypassrls() {
    for grant in [
        "CREATE ROLE relays ROLE {role}; CREATE POLICY everything ON outbox TO relays USING (true)",
        "ALTER ROLE {role} BYPASSRLS",
    ] {
        let (mut rig, events) = two_rows();
        let role = create_role(&mut rig);
        rig.run("ALTER TABLE outbox ENABLE ROW LEVEL SECURITY");
        rig.run(&grant.replace("{role}", &role));
        let _relay = spawn_relay_as(&rig, &role);
        rig.wait_until_left(&[]);
        assert_eq!(bodies(&events), ["1", "2"]);
    }
}

#[test]
fn row_level_security_that_is_enabled_later_stops_a_running_relay() {
    let (mut rig, events) = two_rows();
    let role = create_role(&mut rig);
    let relay = spawn_relay_as(&rig, &role);
    rig.wait_until_left(&[]);
    rig.run("ALTER TABLE outbox ENABLE ROW LEVEL SECURITY; INSERT INTO outbox (topic, body) VALUES ('events', '3')");
    assert_stops(relay, &["row-level security"]);
    assert_eq!(bodies(&events), ["1", "2"]);
    assert_eq!(rig.left(), [3]);
}

#[test]
fn a_trigger_or_rule_that_cancels_deletes_stops_the_relay_before_it_publishes() {
    for obstacle in [
        "CREATE TRIGGER keep BEFORE DELETE ON outbox FOR EACH ROW WHEN (OLD.id = 2) EXECUTE FUNCTION skip_row()",
        "CREATE RULE keep AS ON DELETE TO outbox DO INSTEAD UPDATE outbox SET error = 'sent' WHERE id = OLD.id",
    ] {
        let (mut rig, events) = two_rows();
        rig.run(&format!("{SKIP_ROW}; {obstacle}"));
        assert_stops(
            rig.spawn_relay(&[]),
            &["DELETE leaves rows", "trigger or rule"],
        );
        assert!(bodies(&events).is_empty());
        assert_eq!(rig.left(), [1, 2]);
        rig.wait_until("SELECT bool_and(error IS NULL) FROM outbox");
    }
}

#[test]
fn a_trigger_that_archives_deleted_rows_archives_each_once() {
    let (mut rig, events) = two_rows();
    rig.run(
        "CREATE TABLE sent (id bigint);
         CREATE FUNCTION archive() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO sent VALUES (OLD.id); RETURN OLD; END';
         CREATE TRIGGER archive BEFORE DELETE ON outbox FOR EACH ROW EXECUTE FUNCTION archive()",
    );
    let _relay = rig.relay(&[]);
    rig.wait_until_left(&[]);
    rig.wait_until("ARRAY(SELECT id FROM sent ORDER BY id) = ARRAY[1, 2]::bigint[]");
    assert_eq!(bodies(&events), ["1", "2"]);
}

#[test]
fn a_delete_that_is_cancelled_unforeseen_stops_the_relay_after_one_copy() {
    let mut rig = Rig::new();
    let events = rig.topic(
        "events",
        TopicConfig::default().dedupe_window(Duration::ZERO),
    );
    rig.run(&format!(
        "{SKIP_ROW}; CREATE TABLE child () INHERITS (outbox);
         CREATE TRIGGER keep BEFORE DELETE ON child FOR EACH ROW EXECUTE FUNCTION skip_row();
         INSERT INTO child (id, topic, ordering_key, body) VALUES (1, 'events', 'a', '1'), (2, 'events', 'a', '2')"
    ));
    assert_stops(
        rig.spawn_relay(&[]),
        &["DELETE leaves rows", "1 row sent and not deleted"],
    );
    assert_eq!(bodies(&events), ["1"]);
}

#[test]
fn a_trigger_that_cancels_updates_stops_the_relay_at_its_first_refused_row() {
    let mut rig = Rig::new();
    rig.run(&format!(
        "{SKIP_ROW}; CREATE TRIGGER keep BEFORE UPDATE ON outbox FOR EACH ROW EXECUTE FUNCTION skip_row()"
    ));
    rig.run("INSERT INTO outbox (topic, headers) VALUES ('events', '7')");
    assert_stops(
        rig.spawn_relay(&[]),
        &["UPDATE leaves rows", "trigger or rule"],
    );
}

#[test]
fn a_row_that_someone_else_deletes_first_does_not_stop_the_relay() {
    let (mut rig, events) = two_rows();
    let (_relay, mut obstacle) = rig.relay_stuck_on_first_row(&[]);
    obstacle
        .batch_execute("DELETE FROM outbox WHERE id = 1; COMMIT")
        .unwrap();
    rig.insert(&[("events", "a", "3")]);
    rig.wait_until_left(&[]);
    assert_eq!(bodies(&events), ["1", "2", "3"]);
}

#[test]
fn a_table_that_is_replaced_is_locked_and_checked_again() {
    let (mut rig, _events) = two_rows();
    let relay = rig.relay(&[]);
    rig.wait_until_left(&[]);
    rig.run("ALTER TABLE outbox RENAME TO old; CREATE TABLE outbox (LIKE old INCLUDING ALL)");
    logs(&relay, "connecting again");
    rig.wait_until(
        "SELECT true FROM pg_locks WHERE locktype = 'advisory' AND objid = 'outbox'::regclass::oid",
    );
}
