//! Listing a queue's consumers, and closing their connections.

use serde_json::json;

use crate::support::{Server, each, eventually};

#[test]
fn disconnecting_a_consumer_returns_its_message_and_spares_other_connections() {
    let mut server = Server::start();
    let queue = server.queue(json!({"leaseMs": 600_000}));
    queue.publish_all(&["stuck", "busy"]);
    let clients = [(); 2].map(|()| server.native().connect().unwrap());
    let consumers = clients
        .each_ref()
        .map(|it| it.open_queue("jobs").unwrap().consumer().unwrap());
    let one = tolva::LeaseOptions::new(1);
    let mut held = consumers.each_ref().map(|it| it.lease(one).unwrap());
    let listed = &queue.get("/consumers").ok()["consumers"];
    assert_eq!(each(listed, "protocol"), ["native", "native"]);
    assert_eq!(each(listed, "group"), ["default", "default"]);

    let request = json!({"connection": listed[0]["connection"]});
    assert_eq!(
        queue.post("/disconnect", &request).ok()["disconnected"],
        true
    );
    let returned = &queue.lease_next()["messages"][0];
    assert_eq!(returned["body"], "stuck");
    assert_eq!(returned["attempt"], 2);
    held[1].remove(0).ack().unwrap().wait().unwrap();
    eventually("the connection has left the list", || {
        (queue.post("/disconnect", &request).ok()["disconnected"] == false).then_some(())
    });
}
