//! `kill -9` again and again under load. `TOLVA_KILLS=200 cargo test --test server crashes` is the
//! long version.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Client, Server, each, eventually};

const QUEUES: [&str; 2] = ["fsync", "write"];
const KEYS: u64 = 40;
const BATCH: u64 = 20;

/// A queue, and a message's number there. The number also gives its key.
type Id = (usize, u64);

/// What clients saw of one message.
#[derive(Default)]
struct Story {
    is_confirmed: bool,
    /// When each lease that brought it was asked for, and when it was answered.
    leases: Vec<(Instant, Instant)>,
    ack_sent: Option<Instant>,
    ack_confirmed: Option<Instant>,
}

struct Load {
    client: Client,
    stories: Mutex<BTreeMap<Id, Story>>,
    acks: AtomicU64,
    is_publishing: AtomicBool,
    is_consuming: AtomicBool,
}

impl Load {
    /// `None` while the server is down.
    fn post(&self, queue: usize, route: &str, request: Value) -> Option<Value> {
        let reply = self.client.try_send(
            "POST",
            &format!("/v1/queues/{}/{route}", QUEUES[queue]),
            request.to_string(),
        );
        reply
            .inspect_err(|_| thread::sleep(Duration::from_millis(2)))
            .ok()
            .map(|reply| reply.ok())
    }

    fn note(&self, ids: impl IntoIterator<Item = Id>, mut change: impl FnMut(&mut Story)) {
        let mut stories = self.stories.lock().unwrap();
        ids.into_iter()
            .for_each(|id| change(stories.entry(id).or_default()));
    }

    fn produce(&self, queue: usize) {
        let message = |number: u64| json!({"body": format!("{number:300}"), "orderingKey": (number % KEYS).to_string()});
        for batch in (0..)
            .map(|at| at * BATCH..(at + 1) * BATCH)
            .take_while(|_| self.is_publishing.load(SeqCst))
        {
            if self
                .post(
                    queue,
                    "messages",
                    json!({"messages": Vec::from_iter(batch.clone().map(message))}),
                )
                .is_some()
            {
                self.note(batch.map(|number| (queue, number)), |story| {
                    story.is_confirmed = true
                });
            }
        }
    }

    fn consume(&self, queue: usize) {
        while self.is_consuming.load(SeqCst) {
            let asked = Instant::now();
            let Some(leased) =
                self.post(queue, "lease", json!({"maxMessages": BATCH, "waitMs": 50}))
            else {
                continue;
            };
            let number = |body: &Value| body.as_str().unwrap().trim().parse().unwrap();
            let ids = Vec::from_iter(
                each(&leased["messages"], "body")
                    .iter()
                    .map(|body| (queue, number(body))),
            );
            let answered = Instant::now();
            self.note(ids.clone(), |story| {
                story.leases.push((asked, answered));
                story.ack_sent.get_or_insert(answered);
            });
            let acking = json!({"receipts": each(&leased["messages"], "receipt")});
            if let Some(reply) = (!ids.is_empty())
                .then(|| self.post(queue, "ack", acking))
                .flatten()
            {
                let acked = ids
                    .into_iter()
                    .zip(each(&reply["results"], "status"))
                    .filter(|(_, status)| status == "ok");
                self.note(acked.map(|(id, _)| id), |story| {
                    story.ack_confirmed = Some(Instant::now())
                });
                self.acks.fetch_add(1, SeqCst);
            }
        }
    }
}

/// Ends the load however the test ends.
struct Stopper<'a>(&'a Load);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.is_publishing.store(false, SeqCst);
        self.0.is_consuming.store(false, SeqCst);
    }
}

fn check(stories: &BTreeMap<Id, Story>) {
    // For each key: when the last of its confirmed messages so far was first acked, and last asked
    // for.
    let mut keys = HashMap::<Id, (Option<Instant>, Option<Instant>)>::new();
    for (id, story) in stories {
        assert!(
            story.ack_sent.is_some(),
            "{id:?} was confirmed, and is lost"
        );
        let (earlier_acked, earlier_asked) = keys.entry((id.0, id.1 % KEYS)).or_default();
        for (asked, answered) in &story.leases {
            assert!(
                *earlier_acked <= Some(*answered),
                "{id:?} came before its key's earlier messages were acked"
            );
            *earlier_asked = Some(*asked).max(*earlier_asked);
        }
        let is_undone = story
            .ack_confirmed
            .is_some_and(|confirmed| Some(confirmed) < *earlier_asked);
        assert!(
            !is_undone,
            "{id:?} or an earlier message of its key came again after its ack was confirmed"
        );
        *earlier_acked = story
            .ack_sent
            .filter(|_| story.is_confirmed)
            .max(*earlier_acked);
    }
}

#[test]
fn kills_lose_no_confirmed_message_undo_no_confirmed_ack_and_keep_keys_in_order() {
    let kills = std::env::var("TOLVA_KILLS")
        .map_or(8, |kills| kills.parse().expect("TOLVA_KILLS is a number"));
    let mut server = Server::start_with(&["--memory", "8MiB"]);
    let settings = |durability| json!({"durability": durability, "partitions": 3, "leaseMs": 100, "maxAttempts": null});
    let queues = QUEUES.map(|name| server.create(&format!("/v1/queues/{name}"), settings(name)));
    let client = server.clone();
    let [is_publishing, is_consuming] = [true; 2].map(AtomicBool::new);
    let load = &Load {
        client,
        stories: Mutex::default(),
        acks: AtomicU64::new(0),
        is_publishing,
        is_consuming,
    };

    thread::scope(|scope| {
        let _stopper = Stopper(load);
        let mut rng = fastrand::Rng::with_seed(1);
        let producers = [0, 1].map(|queue| scope.spawn(move || load.produce(queue)));
        for queue in [0, 0, 1, 1] {
            scope.spawn(move || load.consume(queue));
        }
        for _ in 0..kills {
            let enough = load.acks.load(SeqCst) + rng.u64(1..100);
            eventually("more acks", || {
                (load.acks.load(SeqCst) >= enough).then_some(())
            });
            server.crash_and_restart();
        }
        load.is_publishing.store(false, SeqCst);
        producers
            .into_iter()
            .for_each(|producer| producer.join().unwrap());
        for queue in &queues {
            while let lag @ 1.. = queue.stat("lag") {
                eventually("the queue to drain", || {
                    (queue.stat("lag") < lag).then_some(())
                });
            }
        }
    });

    let stories = load.stories.lock().unwrap();
    check(&stories);
    let count = |test: fn(&Story) -> bool| stories.values().filter(|story| test(story)).count();
    let confirmed = count(|story| story.is_confirmed);
    let repeated = count(|story| story.leases.len() > 1);
    println!("{kills} kills, {confirmed} confirmed messages, {repeated} delivered more than once");
}
