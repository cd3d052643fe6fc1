use serde_json::{Value, json};

use crate::support::{Server, each};

/// Follows the pages, two names at a time.
fn names(server: &Server, query: &str) -> Vec<Value> {
    let mut names = Vec::new();
    let mut after = Some(String::new());
    while let Some(cursor) = after {
        let page = server
            .get(&format!("/v1/queues?limit=2&{query}&after={cursor}"))
            .ok();
        names.extend(each(&page["queues"], "name"));
        after = page["next"].as_str().map(str::to_owned);
    }
    names
}

#[test]
fn queues_are_searched_filtered_and_sorted() {
    let server = Server::start();
    for (name, depth) in [
        ("eu-Orders", 1),
        ("mail", 5),
        ("orders", 3),
        ("us-orders", 3),
        ("idle", 0),
    ] {
        let queue = server.create(&format!("/v1/queues/{name}"), json!({"deadLetter": null}));
        (0..depth).for_each(|_| _ = queue.publish(json!({"body": "x"})));
    }
    assert_eq!(
        names(&server, "search=ORDER"),
        ["eu-Orders", "orders", "us-orders"]
    );
    assert_eq!(
        names(&server, "sort=depth"),
        ["mail", "orders", "us-orders", "eu-Orders", "idle"]
    );
    assert_eq!(
        names(&server, "minDepth=3&search=o"),
        ["orders", "us-orders"]
    );
    assert_eq!(
        server.get("/v1/queues?sort=age").ok()["queues"][0]["name"],
        "eu-Orders"
    );
    server
        .get("/v1/queues?sort=depth&after=mail")
        .fails(400, "invalid", &["cursor"]);
}

#[test]
fn namespaces_are_listed_entered_and_seen_together() {
    let server = Server::start();
    for path in [
        "a",
        "b?namespace=shop",
        "c?namespace=shop",
        "a?namespace=zoo",
    ] {
        server.create(&format!("/v1/queues/{path}"), json!({"deadLetter": null}));
    }
    server
        .send(
            "POST",
            "/v1/queues/a/messages?namespace=zoo",
            json!({"body": "x"}),
        )
        .ok();
    assert_eq!(
        server.get("/v1/namespaces").ok()["namespaces"],
        json!(["", "shop", "zoo"])
    );
    assert_eq!(names(&server, "namespace=shop"), ["b", "c"]);
    assert_eq!(names(&server, "allNamespaces=true"), ["a", "b", "c", "a"]);
    let deepest = server.get("/v1/queues?allNamespaces=true&sort=depth").ok();
    assert_eq!(
        each(&deepest["queues"], "namespace"),
        [json!("zoo"), Value::Null, json!("shop"), json!("shop")]
    );
    server.get("/v1/queues/b").fails(404, "notFound", &[]);
}
