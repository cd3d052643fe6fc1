use serde_json::{Value, json};

use super::HOUR_MS;
use crate::support::{Resource, Server, bodies};

fn publish(queue: &Resource, tenant: &str, count: usize) {
    let messages = vec![json!({"body": tenant, "tenant": tenant}); count];
    queue.publish(json!({"messages": messages}));
}

fn counts(leased: &Value) -> [usize; 2] {
    ["big", "small"].map(|tenant| bodies(leased).iter().filter(|it| *it == tenant).count())
}

#[test]
fn tenant_at_its_in_flight_limit_holds_up_no_other() {
    let mut server = Server::start();
    let queue = server.queue(json!({"tenantMaxInFlight": 2, "leaseMs": HOUR_MS}));
    publish(&queue, "big", 50);
    publish(&queue, "small", 1);
    let first = queue.lease_all();
    assert_eq!(counts(&first), [2, 1]);
    // Its sync makes those leases durable.
    publish(&queue, "big", 1);
    for _ in 0..2 {
        server.crash_and_restart();
        assert_eq!(counts(&queue.lease_all()), [0, 0]);
    }
    publish(&queue, "small", 5);
    assert_eq!(counts(&queue.lease_all()), [0, 1]);
    queue.ack(&first);
    assert_eq!(counts(&queue.lease_all()), [2, 1]);
    queue
        .send("PATCH", "", json!({"tenantMaxInFlight": null}))
        .ok();
    assert_eq!(counts(&queue.lease_all()), [47, 3]);
}

#[test]
fn tenant_at_its_rate_holds_up_no_other_and_goes_on_later() {
    let server = Server::start();
    let queue = server.queue(json!({"tenantRatePerSec": 0.001}));
    publish(&queue, "big", 50);
    assert_eq!(counts(&queue.lease_all()), [1, 0]);
    publish(&queue, "small", 50);
    assert_eq!(counts(&queue.lease_all()), [0, 1]);
    queue
        .send("PATCH", "", json!({"tenantRatePerSec": 20}))
        .ok();
    for _ in 0..50 {
        assert_eq!(bodies(&queue.lease_next()).len(), 1);
    }
}

#[test]
fn many_limited_tenants_each_get_all_of_their_messages_one_at_a_time() {
    let server = Server::start();
    let queue = server.queue(json!({"tenantMaxInFlight": 1, "leaseMs": HOUR_MS}));
    for priority in 0..3 {
        let of_tenant = |it: u32| json!({"body": it.to_string(), "tenant": it.to_string(), "priority": priority});
        queue.publish(json!({"messages": Vec::from_iter((0..900).map(of_tenant))}));
    }
    for _ in 0..3 {
        let mut leases = Vec::new();
        let mut tenants = std::collections::HashSet::new();
        while tenants.len() < 900 {
            let leased = queue.lease(json!({"maxMessages": 1000, "waitMs": 15_000}));
            assert!(!bodies(&leased).is_empty());
            assert!(bodies(&leased).into_iter().all(|it| tenants.insert(it)));
            leases.push(leased);
        }
        leases.iter().for_each(|it| _ = queue.ack(it));
    }
    assert_eq!(queue.stat("lag"), 0);
}
