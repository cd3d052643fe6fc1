//! What the server tells of itself.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Process, RawConnection, Scrape, Server, each, eventually, serve};

const ALERTS: &str = include_str!("../../tuning/alerts.yml");
const DASHBOARD: &str = include_str!("../../tuning/grafana.json");
const MANUAL: &str = include_str!("../../docs/reference/metrics.md");
const RUNBOOK: &str = include_str!("../../docs/guides/operations.md");

fn words_from<'a>(text: &'a str, prefix: &str) -> BTreeSet<&'a str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_')
        .filter(|word| word.starts_with(prefix))
        .collect()
}

/// A metric of the queue `jobs`.
#[track_caller]
fn of_jobs(scrape: &Scrape, metric: &str) -> f64 {
    scrape.value(&format!(
        r#"tolva_group_{metric}{{topic="jobs",group="default"}}"#
    ))
}

fn total(stats: &Value, field: &str) -> u64 {
    each(&stats["shards"], field)
        .iter()
        .map(|value| value.as_u64().unwrap())
        .sum()
}

#[test]
fn server_stats_follow_work_and_memory() {
    let server = Server::start_with(&["--memory", "64MiB"]);
    let before = server.get("/v1/server").ok();
    assert_eq!(
        (&before["version"], &before["diskFull"]),
        (&json!(env!("CARGO_PKG_VERSION")), &json!(false))
    );
    assert_eq!(before["memory"]["budgetBytes"], 64 << 20);

    // With many shards, each has so little room that a durable message would be moved to disk.
    let jobs = server.queue(json!({"partitions": 3, "durability": "memory"}));
    jobs.publish(json!({"body": "x".repeat(1 << 20)}));
    let after = server.get("/v1/server").ok();
    assert_eq!(total(&after, "partitions"), 3);
    assert!(total(&after, "busyUs") > total(&before, "busyUs"));
    assert!(total(&after, "memoryBytes") >= 1 << 20);
    assert!(after["memory"]["usedBytes"].as_u64().unwrap() >= 1 << 20);

    jobs.send("DELETE", "", "").ok();
    eventually("the memory to come back", || {
        (total(&server.get("/v1/server").ok(), "memoryBytes") == 0).then_some(())
    });
}

#[test]
fn scrape_shows_where_each_message_of_a_queue_is() {
    let server = Server::start();
    let jobs = server.queue(json!({"partitions": 4}));
    (0..10).for_each(|_| drop(jobs.publish(json!({"body": "work"}))));
    jobs.ack(&jobs.lease_next());
    jobs.settle("/nack", &jobs.lease_next(), json!({"permanent": true}));
    jobs.settle("/nack", &jobs.lease_next(), json!({"delayMs": 3_600_000}));
    jobs.lease_next();
    jobs.await_stat("moving", 0);
    jobs.post("/pause", "").ok();

    let scrape = server.scrape("");
    for (metric, value) in [
        ("visible_messages", 6.0),
        ("in_flight_messages", 1.0),
        ("delayed_messages", 1.0),
        ("lag_messages", 8.0),
        ("acked_total", 1.0),
        ("retries_total", 1.0),
        ("dead_lettered_total", 1.0),
        ("dead_letters", 1.0),
        ("paused", 1.0),
    ] {
        assert_eq!(of_jobs(&scrape, metric), value, "{metric}");
    }
    assert_eq!(
        scrape.value(r#"tolva_topic_published_total{topic="jobs"}"#),
        10.0
    );
    assert!(of_jobs(&scrape, "oldest_visible_age_seconds") > 0.0);
}

#[test]
fn scrape_shows_drops_and_blocked_producers() {
    let server = Server::start();
    let jobs = server.queue(json!({"maxMessages": 1, "overflow": "dropOldest"}));
    (0..3).for_each(|_| drop(jobs.publish(json!({"body": "work"}))));
    assert_eq!(of_jobs(&server.scrape(""), "dropped_total"), 2.0);

    server.queue(json!({"overflow": "block"}));
    let _waiting = RawConnection::begin(
        &server,
        "POST",
        "/v1/queues/jobs/messages",
        r#"{"body": "", "waitMs": 60000}"#,
    );
    let blocked = || {
        server
            .scrape("")
            .value(r#"tolva_topic_blocked_producers{topic="jobs"}"#)
    };
    eventually("the producer to be blocked", || {
        (blocked() == 1.0).then_some(())
    });
}

#[test]
fn age_of_a_backlog_on_disk_is_read_back() {
    let mut server = Server::start_with(&["--memory", "8MiB"]);
    let jobs = server.queue(json!({}));
    (0..16).for_each(|_| drop(jobs.publish(json!({"body": "x".repeat(256 << 10)}))));
    let age = of_jobs(&server.scrape(""), "oldest_visible_age_seconds");
    server.crash_and_restart();
    let series = r#"tolva_group_oldest_visible_age_seconds{topic="jobs",group="default"}"#;
    assert!(eventually("the age to be known", || server.scrape("").find(series)) > age);
}

#[test]
fn latency_is_kept_by_tier() {
    let server = Server::start();
    for (tier, durability) in [("gold", "fsync"), ("bulk", "memory")] {
        let queue = server.create(
            &format!("/v1/queues/{tier}"),
            json!({"tier": tier, "durability": durability}),
        );
        queue.publish_all(&["a", "b", "c"]);
        queue.settle("/nack", &queue.lease_all(), json!({"delayMs": 0}));
        queue.ack(&queue.lease_all());
    }
    let scrape = server.scrape("");
    let of = |series, tier| scrape.value(&format!(r#"tolva_{series}{{tier="{tier}"}}"#));
    for tier in ["gold", "bulk"] {
        assert_eq!(
            (
                of("publish_latency_seconds_count", tier),
                of("lease_latency_seconds_count", tier)
            ),
            (3.0, 3.0)
        );
        assert_eq!(
            scrape.value(&format!(
                r#"tolva_publish_latency_seconds_bucket{{tier="{tier}",le="30"}}"#
            )),
            3.0
        );
        assert!(of("lease_latency_seconds_sum", tier) > 0.0);
    }
    assert!(of("sync_latency_seconds_count", "gold") >= 3.0);
    // A topic in memory waits only for its first reservation of offsets.
    assert!(of("sync_latency_seconds_count", "bulk") <= 1.0);
}

#[test]
fn prepared_transactions_are_counted_and_their_own_topic_is_hidden() {
    let server = Server::start();
    server.queue(json!({}));
    let transaction = json!({"publishes": [{"queue": "jobs", "messages": [{"body": "work"}]}]});
    server
        .send("PUT", "/v1/transactions/order-1", transaction)
        .ok();
    let scrape = server.scrape("");
    assert_eq!(scrape.value("tolva_prepared_transactions"), 1.0);
    assert!(scrape.value("tolva_oldest_prepared_age_seconds") > 0.0);
    assert_eq!(
        (scrape.value("tolva_topics"), scrape.0.contains('\0')),
        (2.0, false)
    );

    server
        .send("POST", "/v1/transactions/order-1/commit", "")
        .ok();
    let scrape = server.scrape("");
    assert_eq!(
        [
            scrape.value("tolva_prepared_transactions"),
            scrape.value("tolva_oldest_prepared_age_seconds")
        ],
        [0.0; 2]
    );
}

#[test]
fn names_are_escaped_and_name_spaces_told_apart() {
    let mut server = Server::start();
    server.create("/v1/queues/a%22b%5Cc", json!({}));
    server
        .native()
        .namespace("shop")
        .connect()
        .unwrap()
        .queue("jobs", Default::default())
        .unwrap();
    let scrape = server.scrape("");
    assert_eq!(scrape.topics(), [r#"a\"b\\c"#]);
    assert_eq!(
        scrape.value(r#"tolva_topic_messages{namespace="shop",topic="jobs"}"#),
        0.0
    );
}

#[test]
fn limit_keeps_the_oldest_backlogs_and_counts_the_rest() {
    let server = Server::start();
    let queues = Vec::from_iter(
        (0..300).map(|at| server.create(&format!("/v1/queues/q{at:03}"), json!({}))),
    );
    for at in [290, 150, 7] {
        queues[at].publish(json!({"body": "work"}));
        eventually("the message to age", || {
            (queues[at].stat("oldestVisibleAgeMs") > 1).then_some(())
        });
    }
    let omitted = |scrape: &Scrape| {
        ["empty", "backlog"]
            .map(|it| scrape.value(&format!(r#"tolva_omitted_topics{{state="{it}"}}"#)))
    };

    let all = server.scrape("");
    let two = server.scrape("?limit=2");
    assert_eq!((all.topics().len(), omitted(&all)), (300, [0.0, 0.0]));
    assert_eq!(
        (two.topics(), omitted(&two)),
        (vec!["q290", "q150"], [297.0, 1.0])
    );
    let some = server.scrape("?prefix=q15");
    assert_eq!(
        (some.topics().len(), some.value("tolva_topics")),
        (10, 10.0)
    );
    server
        .get("/metrics?limit=100000")
        .fails(400, "invalid", &["limit", "20000"]);
}

#[test]
fn small_budget_shortens_a_scrape_and_gets_its_memory_back() {
    let server = Server::start_with(&["--memory", "1MiB"]);
    let queues = Vec::from_iter(
        (0..500).map(|at| server.create(&format!("/v1/queues/{at:0255}"), json!({}))),
    );
    queues[499].publish(json!({"body": "work"}));
    let scrape = server.scrape("");
    let omitted = scrape.value(r#"tolva_omitted_topics{state="empty"}"#) as usize;
    assert!(
        omitted > 0
            && scrape.topics().len() + omitted == 500
            && scrape.topics()[0].ends_with("499")
    );
    let used = || {
        server.get("/v1/server").ok()["memory"]["usedBytes"]
            .as_u64()
            .unwrap()
    };
    eventually("the memory to come back", || {
        (used() < 64 << 10).then_some(())
    });
}

/// A cluster's primary serves every metric.
#[cfg(feature = "cluster")]
#[test]
fn alerts_dashboard_and_manual_name_what_is_served() {
    use crate::support::nodes::{Nodes, loopback_hosts};

    let mut cluster = Nodes::new(loopback_hosts(1), &["--journal-size", "256KiB"]);
    cluster.init(&["--stripes", "1"]);
    cluster.start_all();
    let server = crate::support::Client::new(cluster.nodes[0].http());
    server.queue(json!({}));
    let scrape = server.scrape("");
    let samples = BTreeSet::from_iter(scrape.names());
    assert!(serde_json::from_str::<Value>(DASHBOARD).unwrap()["panels"].is_array());
    for named in [ALERTS, DASHBOARD, RUNBOOK].map(|text| words_from(text, "tolva_")) {
        assert!(
            !named.is_empty() && named.is_subset(&samples),
            "not served: {:?}",
            &named - &samples
        );
    }
    let families = BTreeSet::from_iter(
        scrape
            .0
            .lines()
            .filter_map(|it| it.strip_prefix("# TYPE ")?.split(' ').next()),
    );
    assert_eq!(
        &words_from(MANUAL, "tolva_") - &(&samples - &families),
        families
    );
}

#[test]
fn every_alert_is_tested_and_has_advice() {
    let alerts = |text| &words_from(text, "Tolva") - &BTreeSet::from(["Tolva"]);
    assert_eq!(alerts(ALERTS), alerts(RUNBOOK));
    assert_eq!(
        alerts(ALERTS),
        alerts(include_str!("../interop/prometheus/alerts.test.yml"))
    );
}

#[test]
fn json_log_has_one_object_a_line_down_to_the_last_error() {
    let directory = TempDir::new().unwrap();
    let start = || {
        Process::spawn(serve(directory.path()).args([
            "--http",
            "127.0.0.1:0",
            "--log-format",
            "json",
        ]))
    };
    let lines = |it: &Process| {
        Vec::from_iter(
            it.log()
                .lines()
                .map(|line| serde_json::from_str::<Value>(line).unwrap()),
        )
    };
    let mut first = start();
    first.address("tolva");
    assert!(
        lines(&first)
            .iter()
            .any(|line| line["message"] == "the broker is open" && line["shards"].is_u64())
    );

    let mut second = start();
    assert_eq!(second.exit_code(), Some(1));
    let last = lines(&second).pop().unwrap();
    assert_eq!(
        (&last["level"], &last["code"]),
        (&json!("ERROR"), &json!("locked"))
    );
}

#[test]
fn groups_with_no_consumer_are_counted_as_exactly_as_others() {
    let server = Server::start();
    let topic = server.create("/v1/topics/t", json!({}));
    for group in ["a", "b", "c"] {
        server.create(&format!("/v1/topics/t/groups/{group}"), json!({}));
    }
    topic.publish(json!({"body": "urgent", "priority": 5}));
    topic.publish(json!({"body": "later", "delayMs": 3_600_000}));
    topic.publish(json!({"body": "later", "delayMs": 3_600_000, "orderingKey": "k"}));
    topic.publish(json!({"body": "soon", "delayMs": 50, "orderingKey": "l"}));
    for group in ["a", "b", "c"] {
        crate::support::eventually("the short delay to end", || {
            let scrape = server.scrape("");
            let value = |name| {
                scrape.value(&format!(
                    "tolva_group_{name}{{topic=\"t\",group=\"{group}\"}}"
                ))
            };
            let counts = (value("visible_messages"), value("delayed_messages"));
            (counts == (2.0, 2.0) && value("oldest_visible_age_seconds") >= 0.05).then_some(())
        });
    }
}
