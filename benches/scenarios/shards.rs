//! What it costs a connection to be on another shard than its queue.

use tolva::client::Client;
use tolva::{Message, QueueConfig, Result};

use crate::network::{ONE_QUEUE, Server};

/// The placements take turns, so that a slow spell of the machine falls on them all.
const ROUNDS: usize = 5;

struct Placement {
    name: &'static str,
    cores: &'static [usize],
    /// How many shards lie between the connections' and the queue's.
    distance: u64,
}

const PLACEMENTS: [Placement; 3] = [
    Placement {
        name: "one shard",
        cores: &[1],
        distance: 0,
    },
    Placement {
        name: "two shards, local",
        cores: &[0, 1],
        distance: 0,
    },
    Placement {
        name: "two shards, cross-shard",
        cores: &[0, 1],
        distance: 1,
    },
];

#[derive(Clone, Copy)]
struct Figures {
    rate: f64,
    cpu_us: f64,
    p50_us: f64,
}

pub fn cross_shard() -> Result<()> {
    for (load, flags) in [
        ("memory, flat out", ""),
        ("fsync, flat out", "--durability fsync"),
        ("memory, at 1,000 msg/s", "--rate 1000"),
    ] {
        let mut runs = PLACEMENTS.map(|_| Vec::new());
        for _ in 0..ROUNDS {
            for (placement, runs) in PLACEMENTS.iter().zip(&mut runs) {
                runs.push(placement.measure(flags)?);
            }
        }
        println!("  {load}");
        for (placement, runs) in PLACEMENTS.iter().zip(&runs) {
            println!(
                "    {}: {:.0} msg/s, {:.2} µs of the server's CPU for each, p50 {:.0} µs",
                placement.name,
                median(runs, |it| it.rate),
                median(runs, |it| it.cpu_us),
                median(runs, |it| it.p50_us),
            );
        }
        let [_, local, cross] = runs.map(|runs| median(&runs, |it| it.rate));
        println!("    cross-shard carries {:.2} of local", cross / local);
    }
    Ok(())
}

impl Placement {
    fn measure(&self, flags: &str) -> Result<Figures> {
        let cores = Vec::from_iter(self.cores.iter().map(usize::to_string));
        let server = Server::start(&format!("--cores {}", cores.join(",")));
        let shard = (next_topic_id(&server)? + self.distance) % cores.len() as u64;
        let cpu_before = server.cpu_time();
        // With no warm-up, the CPU time and the count of messages cover the same span.
        let report = server.run_bench(&format!("--warm-up 0s {ONE_QUEUE} --shard {shard} {flags}"));
        let cpu_time = server.cpu_time().saturating_sub(cpu_before);
        let number = |value: &serde_json::Value| value.as_f64().expect("the report has it");
        Ok(Figures {
            rate: number(&report["msgPerSec"]),
            cpu_us: cpu_time.as_secs_f64() * 1e6 / number(&report["acked"]),
            p50_us: number(&report["endToEndUs"]["p50"]),
        })
    }
}

/// Topics go round the shards by their ids, which are consecutive.
fn next_topic_id(server: &Server) -> Result<u64> {
    let probe = Client::connect(&server.address)?.queue("probe", QueueConfig::default())?;
    let message_id = probe.producer().publish(Message::null())?.id.to_string();
    probe.delete()?;
    let (topic_id, _) = message_id.split_once('-').expect("an id has parts");
    Ok(u64::from_str_radix(topic_id, 16).expect("it starts in hex") + 1)
}

fn median(runs: &[Figures], figure: impl Fn(&Figures) -> f64) -> f64 {
    crate::measure::median(runs.iter().map(figure))
}
