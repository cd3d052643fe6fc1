//! An ack that no caller waits for may share a later sync. It is still confirmed when none follows,
//! and only once it is durable.

use tolva::{Durability, QueueConfig};

use crate::support::{PATIENCE, Server, eventually};

/// Enough for the client to have learned that no caller waits.
const MESSAGES: u64 = 60;

#[test]
fn ack_with_no_traffic_after_it_is_confirmed_and_outlives_a_crash() {
    for durability in [Durability::Fsync, Durability::Write] {
        let mut server = Server::start();
        let client = server.native().connect().unwrap();
        let config = QueueConfig::default().durability(durability);
        let queue = client.queue("jobs", config).unwrap();
        let producer = queue.producer();
        let consumer = queue.consumer().unwrap();
        for _ in 0..MESSAGES {
            producer.publish(tolva::Message::new("job")).unwrap();
            let delivery = consumer.recv_timeout(PATIENCE).unwrap().expect("it comes");
            let confirm = delivery.ack().unwrap();
            eventually("the ack's confirm", || confirm.try_wait()).unwrap();
        }
        server.crash_and_restart();
        let client = server.native().connect().unwrap();
        let stats = client.open_queue("jobs").unwrap().stats().unwrap();
        assert_eq!((stats.acked, stats.lag), (MESSAGES, 0));
    }
}
