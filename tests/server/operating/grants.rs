use serde_json::json;

use super::{as_user, server_with_users, text};
use crate::support::each;

const USERS: &str = "
[[user]]
name = 'watcher'
secret = 'watcher'
monitor = '*'

[[user]]
name = 'team'
secret = 'team'
consume = 'jobs'
namespaces = ['']

[[user.grant]]
admin = '*'
publish = '*'
consume = '*'
namespaces = ['staging']
";

#[test]
fn monitor_sees_stats_and_nothing_of_a_message() {
    let (server, _file) = server_with_users(USERS, &[]);
    let queue = as_user(&server, "root").queue(json!({}));
    for _ in 0..3 {
        queue.publish(json!({"body": "private", "orderingKey": "private"}));
    }
    queue.lease_all();
    let watcher = as_user(&server, "watcher");
    assert_eq!(watcher.get("/v1/queues/jobs").ok()["stats"]["lag"], 3);
    assert!(watcher.scrape("").topics().contains(&"jobs"));
    for path in [
        "queues",
        "queues/jobs",
        "topics/jobs/groups",
        "connections",
        "tasks",
        "definitions",
    ] {
        let reply = watcher.get(&format!("/v1/{path}")).ok();
        assert!(!reply.to_string().contains("private"), "{reply}");
    }
    watcher
        .get("/v1/queues/jobs/messages")
        .fails(403, "forbidden", &[]);
}

#[test]
fn rights_differ_by_namespace() {
    let (mut server, _file) = server_with_users(USERS, &[]);
    let root = as_user(&server, "root");
    for path in ["jobs", "payroll", "payroll?namespace=private"] {
        root.create(&format!("/v1/queues/{path}"), json!({"deadLetter": null}));
    }
    let team = as_user(&server, "team");
    team.create(
        "/v1/queues/trial?namespace=staging",
        json!({"deadLetter": null}),
    );
    team.send("PUT", "/v1/queues/trial", "")
        .fails(403, "forbidden", &[]);
    team.get("/v1/queues/payroll?namespace=private")
        .fails(403, "forbidden", &[]);
    team.get("/v1/backup?namespace=staging")
        .fails(403, "forbidden", &[]);
    assert_eq!(
        team.get("/v1/namespaces").ok()["namespaces"],
        json!(["", "staging"])
    );
    assert_eq!(team.get("/v1/me").ok()["consume"], json!(["jobs"]));
    for path in [
        "queues?allNamespaces=true",
        "queues?allNamespaces=true&sort=depth",
        "definitions?allNamespaces=true",
    ] {
        assert_eq!(
            each(&team.get(&format!("/v1/{path}")).ok()["queues"], "name"),
            ["jobs", "trial"],
            "{path}"
        );
    }
    let file = json!({"queues": [{"name": "a", "namespace": "staging"}, {"name": "b", "namespace": "private"}]});
    team.send(
        "POST",
        "/v1/definitions?namespace=staging",
        json!({"definitions": file}),
    )
    .fails(403, "forbidden", &[]);
    team.get("/v1/queues/a?namespace=staging")
        .fails(404, "notFound", &[]);

    let _client = server
        .native()
        .credentials("root", "root")
        .name("elsewhere")
        .connect()
        .unwrap();
    let id = root.get("/v1/connections?search=elsewhere").ok()["connections"][0]["id"].take();
    assert_eq!(
        team.get("/v1/connections?search=elsewhere").ok()["total"],
        0
    );
    team.send("DELETE", &format!("/v1/connections/{}", text(&id)), "")
        .fails(404, "notFound", &[]);
}

#[test]
fn policy_opens_no_way_to_read_a_queue_through_its_dead_letters() {
    let user = "[[user]]\nname = 'ops'\nsecret = 'ops'\nadmin = '*'\nconsume = '*.dlq'\n";
    let (server, _file) = server_with_users(user, &[]);
    let root = as_user(&server, "root");
    root.queue(json!({}));
    root.create(
        "/v1/policies/keep",
        json!({"pattern": "*", "settings": {"deadLetterExpired": true}}),
    );
    let ops = as_user(&server, "ops");
    let expire = json!({"maxAgeMs": 1});
    ops.send("PATCH", "/v1/queues/jobs", &expire)
        .fails(403, "forbidden", &["consume"]);
    ops.send(
        "PUT",
        "/v1/policies/p",
        json!({"pattern": "*", "settings": expire}),
    )
    .fails(403, "forbidden", &["consume"]);
}
