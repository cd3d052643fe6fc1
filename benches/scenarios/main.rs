//! Whole-broker scenarios that each measure one promise, through the public API.
//!
//! Run them all with `cargo bench --bench scenarios`, or some with
//! `cargo bench --bench scenarios -- NAME...`.

mod admin;
mod backlog;
mod bad_clients;
mod cluster;
mod compaction;
mod fairness;
mod footprint;
mod groups;
mod kafka;
mod long_requests;
mod measure;
mod memory;
mod network;
mod rdkafka;
mod requests;
mod resident;
mod shapes;
mod shards;
mod web;
mod worker;

type Scenario = (&'static str, fn() -> tolva::Result<()>);

const SCENARIOS: &[Scenario] = &[
    ("flood", memory::flood),
    ("idle", memory::idle),
    ("neighbour", fairness::neighbour),
    ("fanout", fairness::fanout),
    ("long-requests", long_requests::long_requests),
    ("lists", admin::lists),
    ("export", admin::export),
    ("no-consumers", fairness::no_consumers),
    ("due-at-once", fairness::due_at_once),
    ("backlog-plain", || backlog::PLAIN.run()),
    ("backlog-keyed", || backlog::KEYED.run()),
    ("backlog-large", || backlog::LARGE.run()),
    ("backlog-prioritised", || backlog::PRIORITISED.run()),
    ("backlog-delayed", || backlog::DELAYED.run()),
    ("backlog-scattered", || backlog::SCATTERED.run()),
    ("backlog-tenants", || backlog::TENANTS.run()),
    ("backlog-keyed-delayed", || backlog::KEYED_DELAYED.run()),
    ("backlog-keyed-tenants", || backlog::KEYED_TENANTS.run()),
    ("groups", groups::groups),
    ("stuck-message", footprint::stuck_message),
    ("many-queues", footprint::many_queues),
    ("refill", resident::refill),
    ("catalog", resident::catalog),
    ("cross-shard", shards::cross_shard),
    ("worker", worker::worker),
    ("tls", shapes::tls),
    ("busy-queues", shapes::busy_queues),
    ("wide-fanout", shapes::wide_fanout),
    ("crowd", network::crowd),
    ("bad-clients", bad_clients::bad_clients),
    ("http", web::http),
    ("sqs", web::sqs),
    ("kafka", kafka::kafka),
    ("compaction", compaction::compaction),
    ("failover", cluster::failover),
    ("failover-many-queues", cluster::failover_with_many_queues),
    ("failover-backlog", cluster::failover_with_a_backlog),
    ("catch-up", cluster::catch_up),
    ("standby-down", cluster::standby_down),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    let names = || SCENARIOS.iter().map(|(name, _)| name.to_string());
    if let [only] = &wanted[..] {
        let known = || {
            format!(
                "no scenario is named {only}; there are {}",
                Vec::from_iter(names()).join(", ")
            )
        };
        let (name, run) = SCENARIOS
            .iter()
            .find(|(name, _)| name == only)
            .ok_or_else(known)?;
        println!("{name}");
        return Ok(run()?);
    }
    // Each gets a process of its own, since peak memory is a figure of the whole process.
    for name in if wanted.is_empty() {
        names().collect()
    } else {
        wanted
    } {
        if !std::process::Command::new(std::env::current_exe()?)
            .arg(&name)
            .status()?
            .success()
        {
            return Err(format!("{name} failed").into());
        }
    }
    Ok(())
}
