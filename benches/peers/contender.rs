//! The brokers that are compared, and the durability that each one's confirm promises.

use std::io;
use std::process::Command;

use clap::ValueEnum;
use tolva::Durability;
use tolva::client::Client;
use tolva::internals::load;

use crate::job::{Job, Measured, Runner, WINDOW};
use crate::network::Network;
use crate::process::Server;
use crate::{Outcome, amqp, nats, rabbitmq, redis, tolva_cluster};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Broker {
    Tolva,
    Redis,
    Nats,
    Rabbitmq,
}

impl Broker {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tolva => "Tolva",
            Self::Redis => "Redis",
            Self::Nats => "NATS",
            Self::Rabbitmq => "RabbitMQ",
        }
    }

    /// Fails, with advice, if it is not installed.
    pub fn version(self) -> io::Result<String> {
        match self {
            Self::Tolva => Ok(env!("CARGO_PKG_VERSION").to_owned()),
            Self::Redis => redis::version(),
            Self::Nats => nats::version(),
            Self::Rabbitmq => rabbitmq::version(),
        }
    }
}

/// Contenders are compared only within a class.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Class {
    Synced,
    Unsynced,
    /// Persistent messages with individual acks, using the same AMQP client for each broker.
    Amqp,
    /// Three nodes, a majority of which sync. Tolva and RabbitMQ run as in `amqp`.
    Cluster,
}

impl Class {
    pub fn title(self) -> &'static str {
        match self {
            Self::Synced => "Synced, then confirmed",
            Self::Unsynced => "Confirmed unsynced",
            Self::Amqp => "Over AMQP, persistent",
            Self::Cluster => "Three nodes, synced",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Contender {
    pub broker: Broker,
    pub setting: &'static str,
    pub class: Class,
}

const ON_EPOLL: &str = "fsync, on epoll";

pub const CONTENDERS: [Contender; 17] = [
    Contender {
        broker: Broker::Tolva,
        setting: "fsync",
        class: Class::Synced,
    },
    Contender {
        broker: Broker::Tolva,
        setting: ON_EPOLL,
        class: Class::Synced,
    },
    Contender {
        broker: Broker::Redis,
        setting: "appendfsync always",
        class: Class::Synced,
    },
    Contender {
        broker: Broker::Nats,
        setting: "sync_interval always",
        class: Class::Synced,
    },
    Contender {
        broker: Broker::Rabbitmq,
        setting: "quorum",
        class: Class::Synced,
    },
    Contender {
        broker: Broker::Tolva,
        setting: "memory",
        class: Class::Unsynced,
    },
    Contender {
        broker: Broker::Tolva,
        setting: "write",
        class: Class::Unsynced,
    },
    Contender {
        broker: Broker::Redis,
        setting: "no AOF",
        class: Class::Unsynced,
    },
    Contender {
        broker: Broker::Nats,
        setting: "file storage",
        class: Class::Unsynced,
    },
    Contender {
        broker: Broker::Rabbitmq,
        setting: "classic",
        class: Class::Unsynced,
    },
    Contender {
        broker: Broker::Tolva,
        setting: "fsync",
        class: Class::Amqp,
    },
    Contender {
        broker: Broker::Tolva,
        setting: ON_EPOLL,
        class: Class::Amqp,
    },
    Contender {
        broker: Broker::Rabbitmq,
        setting: "quorum",
        class: Class::Amqp,
    },
    Contender {
        broker: Broker::Rabbitmq,
        setting: "classic",
        class: Class::Amqp,
    },
    Contender {
        broker: Broker::Tolva,
        setting: "fsync",
        class: Class::Cluster,
    },
    Contender {
        broker: Broker::Rabbitmq,
        setting: "quorum",
        class: Class::Cluster,
    },
    Contender {
        broker: Broker::Nats,
        setting: "sync_interval always",
        class: Class::Cluster,
    },
];

impl Contender {
    pub fn name(self) -> String {
        format!("{}, {}", self.broker.name(), self.setting)
    }

    /// Starts a server, runs `jobs` on it and stops it. They differ only in their sizes.
    pub fn measure(self, jobs: &[Job], runner: &Runner) -> Outcome<Vec<Measured>> {
        let server = Server::new()?;
        if self.class == Class::Cluster {
            return self.measure_cluster(&server, jobs, runner);
        }
        let drivers = match self.broker {
            Broker::Tolva => return self.measure_tolva(&server, jobs, runner),
            Broker::Redis => vec![redis::start(&server, self.class)?],
            Broker::Nats => vec![nats::start(&server, self.class)?],
            Broker::Rabbitmq => {
                rabbitmq::launch(&server)?;
                amqp::connect_many(server.port, self.class, self.setting, jobs[0].queues())?
            }
        };
        runner.measure(self, jobs, &server, drivers)
    }

    /// The clients connect to the node that leads the queue.
    fn measure_cluster(
        self,
        server: &Server,
        jobs: &[Job],
        runner: &Runner,
    ) -> Outcome<Vec<Measured>> {
        let network = Network::new(runner.node_round_trip)?;
        let _nodes;
        let driver = match self.broker {
            Broker::Tolva => {
                let port;
                (_nodes, port) = tolva_cluster::start(&network)?;
                amqp::connect(port, Class::Amqp, "classic")?
            }
            Broker::Rabbitmq => rabbitmq::start_cluster(server, &network)?,
            Broker::Nats => nats::start_cluster(server, &network)?,
            Broker::Redis => unreachable!("it is no contender in this class"),
        };
        runner.measure(self, jobs, server, vec![driver])
    }

    fn measure_tolva(
        self,
        server: &Server,
        jobs: &[Job],
        runner: &Runner,
    ) -> Outcome<Vec<Measured>> {
        let address = format!("127.0.0.1:{}", server.port);
        let mut command = Command::new(env!("CARGO_BIN_EXE_tolva"));
        command.env_clear().args(["serve", "--http", "127.0.0.1:0"]);
        match self.class {
            Class::Amqp => command.args(["--native", "127.0.0.1:0", "--amqp", &address]),
            _ => command.args(["--native", &address]),
        };
        if self.setting == ON_EPOLL {
            command.args(["--io", "epoll"]);
        }
        if jobs.contains(&Job::Paced { is_tuned: true }) {
            command.args([
                "--config",
                concat!(env!("CARGO_MANIFEST_DIR"), "/tuning/low-latency.toml"),
            ]);
        }
        server.spawn(&mut command, server.port)?;
        let durability = match (self.class, self.setting) {
            (Class::Amqp, _) => {
                return runner.measure(
                    self,
                    jobs,
                    server,
                    amqp::connect_many(server.port, self.class, "classic", jobs[0].queues())?,
                );
            }
            (_, "memory") => Durability::Memory,
            (_, "write") => Durability::Write,
            _ => Durability::Fsync,
        };
        let clients = Client::builder(&address).prefetch(WINDOW);
        let queues = load::remote_queues(&clients, &jobs[0].load(runner.duration), durability)?;
        runner.measure(self, jobs, server, queues)
    }
}
