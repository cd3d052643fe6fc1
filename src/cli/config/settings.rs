//! The server's settings. One struct is filled from flags and variables by clap, and from the TOML
//! file by serde, and both read a value with the same parser.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use serde::{Deserialize, Deserializer};
use tracing::level_filters::LevelFilter;

use super::tuning::{self, CoreOverride};
use super::units;
use crate::cli::output::logging::LogFormat;
use crate::server::{FrontEnd, Listener, Server, ServerBuilder, Tls, Users, spelling};
use crate::text;
use crate::{Broker, BrokerBuilder, Error, IoBackend, Result};

const DEFAULT_DATA_DIR: &str = "tolva-data";
pub const DEFAULT_HTTP: &str = "127.0.0.1:7680";
const DEFAULT_NATIVE: &str = "127.0.0.1:7681";
const DEFAULT_SQS: &str = "127.0.0.1:9324";
const DEFAULT_AMQP: &str = "127.0.0.1:5672";
const DEFAULT_RABBITMQ_API: &str = "127.0.0.1:15672";
const DEFAULT_SCHEMA_REGISTRY: &str = "127.0.0.1:8081";
const DEFAULT_KAFKA: &str = "127.0.0.1:9092";

#[derive(clap::Args, Deserialize, Debug, Default, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The data directory, where topics and messages are stored [default: ./tolva-data]
    #[arg(long, env = "TOLVA_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// The CPU cores to use, with one shard on each, such as 0,1 or 4-7 [default: all available
    /// cores]
    #[arg(long, env = "TOLVA_CORES", value_name = "LIST")]
    #[serde(deserialize_with = "as_typed")]
    cores: Option<Cores>,

    /// The memory budget for messages, indexes and requests [default: usually 512MiB]
    ///
    /// With more than eight shards, the default grows to 64MiB per shard, up to a quarter of the
    /// machine's or container's memory. The default is never more than half of that memory.
    #[arg(long, env = "TOLVA_MEMORY", value_name = "SIZE")]
    #[serde(deserialize_with = "as_typed")]
    memory: Option<Size>,

    /// The I/O backend: uring or epoll [default: uring if it is available]
    #[arg(long, env = "TOLVA_IO", value_name = "BACKEND")]
    #[serde(deserialize_with = "as_typed")]
    io: Option<IoBackend>,

    /// The address of the HTTP API. Port 0 selects a free port [default: 127.0.0.1:7680]
    #[arg(long, env = "TOLVA_HTTP", value_name = "ADDR")]
    #[serde(deserialize_with = "as_typed")]
    http: Option<String>,

    /// The address of the native protocol [default: 127.0.0.1:7681]
    #[arg(long, env = "TOLVA_NATIVE", value_name = "ADDR")]
    #[serde(deserialize_with = "as_typed")]
    native: Option<String>,

    /// Also serve the Amazon SQS API [default address: 127.0.0.1:9324]
    #[arg(long, env = "TOLVA_SQS", value_name = "ADDR", num_args = 0..=1, default_missing_value = DEFAULT_SQS)]
    #[serde(deserialize_with = "as_typed")]
    sqs: Option<String>,

    /// Also serve AMQP 0-9-1, for RabbitMQ clients [default address: 127.0.0.1:5672]
    #[arg(long, env = "TOLVA_AMQP", value_name = "ADDR", num_args = 0..=1, default_missing_value = DEFAULT_AMQP)]
    #[serde(deserialize_with = "as_typed")]
    amqp: Option<String>,

    /// Also serve RabbitMQ's management HTTP API [default address: 127.0.0.1:15672]
    #[arg(long, env = "TOLVA_RABBITMQ_API", value_name = "ADDR", num_args = 0..=1, default_missing_value = DEFAULT_RABBITMQ_API)]
    #[serde(deserialize_with = "as_typed")]
    rabbitmq_api: Option<String>,

    /// Also serve the Kafka protocol [default address: 127.0.0.1:9092]
    #[arg(long, env = "TOLVA_KAFKA", value_name = "ADDR", num_args = 0..=1, default_missing_value = DEFAULT_KAFKA)]
    #[serde(deserialize_with = "as_typed")]
    kafka: Option<String>,

    /// Also serve the Schema Registry HTTP API [default address: 127.0.0.1:8081]
    #[arg(long, env = "TOLVA_SCHEMA_REGISTRY", value_name = "ADDR", num_args = 0..=1, default_missing_value = DEFAULT_SCHEMA_REGISTRY)]
    #[serde(deserialize_with = "as_typed")]
    schema_registry: Option<String>,

    /// The maximum size of the messages that AMQP delayed exchanges hold for each user [default:
    /// 1GiB]
    #[arg(long, env = "TOLVA_AMQP_DELAYED_SIZE", value_name = "SIZE")]
    #[serde(deserialize_with = "as_typed")]
    amqp_delayed_size: Option<Size>,

    /// The host and port to advertise to Kafka clients [default: the address that each client
    /// connected to]
    #[arg(long, env = "TOLVA_KAFKA_ADVERTISE", value_name = "ADDR")]
    #[serde(deserialize_with = "as_typed")]
    kafka_advertise: Option<String>,

    /// Whether to create a topic automatically when a Kafka client asks for one that does not exist
    /// [default: true]
    #[arg(long, env = "TOLVA_KAFKA_AUTO_CREATE", value_name = "YES|NO", hide_possible_values = true, value_parser = BoolishValueParser::new())]
    kafka_auto_create: Option<bool>,

    /// The number of partitions of a new topic when the Kafka client does not specify a number
    /// [default: 1]
    #[arg(long, env = "TOLVA_KAFKA_PARTITIONS", value_name = "N")]
    kafka_partitions: Option<u32>,

    /// Also serve the native protocol on this Unix socket
    #[arg(long, env = "TOLVA_UNIX", value_name = "PATH")]
    unix: Option<PathBuf>,

    /// This node's cluster address. The node listens on it, and the other nodes connect to it
    #[cfg(feature = "cluster")]
    #[arg(long, env = "TOLVA_PEER", value_name = "HOST:PORT")]
    #[serde(deserialize_with = "as_typed")]
    peer: Option<String>,

    /// The peer addresses of the cluster's nodes. The list may include this node
    #[cfg(feature = "cluster")]
    #[arg(long, env = "TOLVA_JOIN", value_name = "A,B,C", value_delimiter = ',')]
    #[serde(deserialize_with = "as_list")]
    join: Vec<String>,

    /// The file that contains the secret shared by the cluster's nodes
    #[cfg(feature = "cluster")]
    #[arg(long, env = "TOLVA_CLUSTER_KEY", value_name = "FILE")]
    cluster_key: Option<PathBuf>,

    /// How long the primary may be silent before the other nodes start an election. Use the same
    /// value on every node, and raise it for slow networks or disks [default: 400ms]
    #[cfg(feature = "cluster")]
    #[arg(long, env = "TOLVA_ELECTION_TIMEOUT", value_name = "DURATION")]
    #[serde(deserialize_with = "as_typed")]
    election_timeout: Option<Span>,

    /// The users file, managed with `tolva user`. Without it, anyone who can connect has full
    /// access
    #[arg(long, env = "TOLVA_USERS", value_name = "FILE")]
    users: Option<PathBuf>,

    /// Allow listening on non-loopback addresses without a users file
    #[arg(long, env = "TOLVA_INSECURE", value_name = "YES|NO", hide_possible_values = true, num_args = 0..=1, default_missing_value = "yes", require_equals = true, value_parser = BoolishValueParser::new())]
    insecure: Option<bool>,

    /// Declare that the data directory is on an encrypted disk, so that a server with users accepts
    /// SQS's encryption attributes
    #[arg(long, env = "TOLVA_DISK_ENCRYPTED", value_name = "YES|NO", hide_possible_values = true, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, default_missing_value = "yes", require_equals = true)]
    disk_encrypted: Option<bool>,

    /// A PEM file with the server's certificate and its chain. When this is set, every TCP listener
    /// requires TLS
    #[arg(long, env = "TOLVA_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// A PEM file with the private key of the server's certificate
    #[arg(long, env = "TOLVA_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// A PEM file of the certificate authorities that sign client certificates. This lets clients
    /// log in with a certificate
    #[arg(long, env = "TOLVA_TLS_CLIENT_CA", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,

    /// A definitions file to apply at start-up, before clients are served. Applying it never
    /// deletes anything
    #[arg(long, env = "TOLVA_DEFINITIONS", value_name = "FILE")]
    definitions: Option<PathBuf>,

    /// A host name that browsers and HTTP clients may use for this server. Repeat the flag for more
    /// names
    #[arg(
        long,
        env = "TOLVA_ALLOW_HOST",
        value_name = "NAME",
        value_delimiter = ','
    )]
    #[serde(deserialize_with = "as_list")]
    allow_host: Vec<String>,

    /// The maximum number of open connections [default: 16384, or fewer if `ulimit -n` is too low]
    #[arg(long, env = "TOLVA_MAX_CONNECTIONS", value_name = "N")]
    #[serde(deserialize_with = "as_typed")]
    max_connections: Option<usize>,

    /// The time limit for a TLS handshake, a protocol handshake or a request's headers [default:
    /// 10s]
    #[arg(long, env = "TOLVA_HANDSHAKE_TIMEOUT", value_name = "DURATION")]
    #[serde(deserialize_with = "as_typed")]
    handshake_timeout: Option<Span>,

    /// How long an HTTP or SQS client may be idle, and how long an AMQP client may leave data
    /// unread [default: 2m]
    #[arg(long, env = "TOLVA_IDLE_TIMEOUT", value_name = "DURATION")]
    #[serde(deserialize_with = "as_typed")]
    idle_timeout: Option<Span>,

    /// How long an idle shard polls for work before it sleeps [default: 50us, and only while work
    /// usually arrives within that time]
    #[arg(long, env = "TOLVA_SPIN", value_name = "DURATION")]
    #[serde(deserialize_with = "as_typed")]
    spin: Option<Span>,

    /// The maximum size of a batch of publishes to one partition, before the shard serves the next
    /// partition [default: 32KiB]
    #[arg(long, env = "TOLVA_BATCH_SIZE", value_name = "SIZE")]
    #[serde(deserialize_with = "as_typed")]
    batch_size: Option<Size>,

    /// The memory that each shard uses to cache its newest durable messages [default: an eighth of
    /// the memory budget, divided between the shards]
    #[arg(long, env = "TOLVA_RING_SIZE", value_name = "SIZE")]
    #[serde(deserialize_with = "as_typed")]
    ring_size: Option<Size>,

    /// The size of each journal file [default: 16MiB, or less on a small file system]
    #[arg(long, env = "TOLVA_JOURNAL_SIZE", value_name = "SIZE")]
    #[serde(deserialize_with = "as_typed")]
    journal_size: Option<Size>,

    /// Override spin, batch_size, ring_size or journal_size for specific cores, such as
    /// 3:spin=5ms,batch_size=8KiB. Repeat the flag for more overrides
    #[arg(
        long,
        env = "TOLVA_CORE",
        value_name = "CORES:SETTINGS",
        value_delimiter = ';'
    )]
    #[serde(deserialize_with = "tuning::tables")]
    core: Vec<CoreOverride>,

    /// The log level: error, warn, info, debug, trace or off [default: info]
    #[arg(long, env = "TOLVA_LOG_LEVEL", value_name = "LEVEL")]
    #[serde(deserialize_with = "as_typed")]
    log_level: Option<LevelFilter>,

    /// The log format: text, or json for one object per line [default: text]
    #[arg(long, env = "TOLVA_LOG_FORMAT", value_name = "FORMAT")]
    #[serde(deserialize_with = "as_typed")]
    log_format: Option<LogFormat>,
}

/// The data directory of a command that works on one without a broker.
#[derive(clap::Args)]
pub struct DataDir {
    /// The data directory, where topics and messages are stored
    #[arg(long = "data-dir", env = "TOLVA_DATA_DIR", value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    pub path: PathBuf,
}

impl Settings {
    /// Each setting from `self` if it is there, and otherwise from the file, if there is one.
    pub fn or_file(self, path: Option<&Path>) -> Result<Self> {
        Ok(self.or(path.map(Self::read).transpose()?.unwrap_or_default()))
    }

    fn read(path: &Path) -> Result<Self> {
        let refused = |cause| {
            Error::invalid(format!(
                "cannot read the settings in {}: {cause}",
                path.display()
            ))
        };
        let text = text::read_file(path).map_err(|error| refused(error.to_string()))?;
        Self::parse(&text).map_err(refused)
    }

    fn parse(text: &str) -> Result<Self, String> {
        toml::from_str(text).map_err(|error| {
            let cause = cause_of(&error);
            let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
                return cause;
            };
            let line = before.matches('\n').count();
            format!(
                "line {}, `{}`: {cause}",
                line + 1,
                text.lines().nth(line).unwrap_or_default().trim()
            )
        })
    }

    /// Each setting from `self` if it is there, and otherwise from `fallback`.
    fn or(self, fallback: Self) -> Self {
        Self {
            data_dir: self.data_dir.or(fallback.data_dir),
            cores: self.cores.or(fallback.cores),
            memory: self.memory.or(fallback.memory),
            io: self.io.or(fallback.io),
            http: self.http.or(fallback.http),
            native: self.native.or(fallback.native),
            sqs: self.sqs.or(fallback.sqs),
            amqp: self.amqp.or(fallback.amqp),
            rabbitmq_api: self.rabbitmq_api.or(fallback.rabbitmq_api),
            schema_registry: self.schema_registry.or(fallback.schema_registry),
            kafka: self.kafka.or(fallback.kafka),
            kafka_advertise: self.kafka_advertise.or(fallback.kafka_advertise),
            amqp_delayed_size: self.amqp_delayed_size.or(fallback.amqp_delayed_size),
            kafka_auto_create: self.kafka_auto_create.or(fallback.kafka_auto_create),
            kafka_partitions: self.kafka_partitions.or(fallback.kafka_partitions),
            unix: self.unix.or(fallback.unix),
            #[cfg(feature = "cluster")]
            peer: self.peer.or(fallback.peer),
            #[cfg(feature = "cluster")]
            join: if self.join.is_empty() {
                fallback.join
            } else {
                self.join
            },
            #[cfg(feature = "cluster")]
            cluster_key: self.cluster_key.or(fallback.cluster_key),
            #[cfg(feature = "cluster")]
            election_timeout: self.election_timeout.or(fallback.election_timeout),
            users: self.users.or(fallback.users),
            insecure: self.insecure.or(fallback.insecure),
            disk_encrypted: self.disk_encrypted.or(fallback.disk_encrypted),
            tls_cert: self.tls_cert.or(fallback.tls_cert),
            tls_key: self.tls_key.or(fallback.tls_key),
            tls_client_ca: self.tls_client_ca.or(fallback.tls_client_ca),
            definitions: self.definitions.or(fallback.definitions),
            max_connections: self.max_connections.or(fallback.max_connections),
            handshake_timeout: self.handshake_timeout.or(fallback.handshake_timeout),
            idle_timeout: self.idle_timeout.or(fallback.idle_timeout),
            allow_host: if self.allow_host.is_empty() {
                fallback.allow_host
            } else {
                self.allow_host
            },
            spin: self.spin.or(fallback.spin),
            batch_size: self.batch_size.or(fallback.batch_size),
            ring_size: self.ring_size.or(fallback.ring_size),
            journal_size: self.journal_size.or(fallback.journal_size),
            core: [fallback.core, self.core].concat(),
            log_level: self.log_level.or(fallback.log_level),
            log_format: self.log_format.or(fallback.log_format),
        }
    }

    pub fn data_dir(&self) -> &Path {
        self.data_dir
            .as_deref()
            .unwrap_or(Path::new(DEFAULT_DATA_DIR))
    }

    pub fn listeners(&self) -> Result<Vec<Listener>> {
        let addresses = [
            (FrontEnd::Http, self.http.as_deref().or(Some(DEFAULT_HTTP))),
            (
                FrontEnd::Native,
                self.native.as_deref().or(Some(DEFAULT_NATIVE)),
            ),
            (FrontEnd::Sqs, self.sqs.as_deref()),
            (FrontEnd::Amqp, self.amqp.as_deref()),
            (FrontEnd::RabbitMqApi, self.rabbitmq_api.as_deref()),
            (FrontEnd::Kafka, self.kafka.as_deref()),
            (FrontEnd::SchemaRegistry, self.schema_registry.as_deref()),
        ];
        let tcp = addresses
            .into_iter()
            .filter_map(|(front_end, address)| Some(Listener::bind(front_end, address?.trim())));
        tcp.chain(
            self.unix
                .iter()
                .map(|path| Listener::bind_unix(FrontEnd::Native, path)),
        )
        .collect()
    }

    #[cfg(feature = "cluster")]
    pub fn node(&self) -> super::node::NodeSettings<'_> {
        super::node::NodeSettings {
            peer: self.peer.as_deref(),
            join: &self.join,
            cluster_key: self.cluster_key.as_deref(),
            election_timeout: self.election_timeout.as_ref().map(|Span(span)| *span),
        }
    }

    pub fn users(&self) -> Result<Option<Users>> {
        let Some(path) = &self.users else {
            return Ok(None);
        };
        if path.metadata().is_ok_and(|it| it.mode() & 0o006 != 0) {
            tracing::warn!(
                "every user of this machine can access {}; run `chmod 600` on it",
                path.display()
            );
        }
        Users::read(path).map(Some)
    }

    pub fn tls(&self) -> Result<Option<Tls>> {
        match (&self.tls_cert, &self.tls_key) {
            (Some(chain), Some(key)) => {
                let tls = Tls::load(chain, key)?;
                self.tls_client_ca
                    .iter()
                    .try_fold(tls, Tls::with_client_ca)
                    .map(Some)
            }
            (None, None) if self.tls_client_ca.is_some() => Err(Error::invalid(
                "--tls-client-ca needs --tls-cert and --tls-key",
            )),
            (None, None) => Ok(None),
            _ => Err(Error::invalid(
                "--tls-cert and --tls-key must be used together; give both or neither",
            )),
        }
    }

    pub fn server(&self) -> Result<ServerBuilder> {
        let mut builder = Server::builder().insecure(self.insecure == Some(true));
        builder = builder.disk_encrypted(self.disk_encrypted == Some(true));
        if let Some(path) = &self.definitions {
            let parsed =
                crate::server::Definitions::parse(&crate::cli::lines::read_text(Some(path))?);
            let located = |error| Error::invalid(format!("{}: {error}", path.display()));
            builder = builder.definitions(parsed.map_err(located)?);
        }
        builder = self
            .users()?
            .into_iter()
            .fold(builder, ServerBuilder::users);
        builder = self
            .allow_host
            .iter()
            .map(|host| host.trim())
            .fold(builder, ServerBuilder::allow_host);
        builder = self
            .kafka_advertise
            .iter()
            .map(|it| it.trim())
            .fold(builder, ServerBuilder::kafka_advertise);
        builder = self
            .kafka_auto_create
            .into_iter()
            .fold(builder, ServerBuilder::kafka_auto_create);
        builder = self
            .kafka_partitions
            .into_iter()
            .fold(builder, ServerBuilder::kafka_partitions);
        if let Some(Size(bytes)) = self.amqp_delayed_size {
            builder = builder.amqp_delayed_bytes(bytes);
        }
        builder = self
            .max_connections
            .into_iter()
            .fold(builder, ServerBuilder::max_connections);
        builder = self
            .handshake_timeout
            .into_iter()
            .fold(builder, |it, Span(span)| it.handshake_timeout(span));
        Ok(self
            .idle_timeout
            .into_iter()
            .fold(builder, |it, Span(span)| it.idle_timeout(span)))
    }

    pub fn log_level(&self) -> LevelFilter {
        self.log_level.unwrap_or(LevelFilter::INFO)
    }

    pub fn log_format(&self) -> LogFormat {
        self.log_format.unwrap_or_default()
    }

    pub fn broker(&self) -> BrokerBuilder {
        let mut builder = Broker::builder().data_dir(self.data_dir());
        if let Some(Cores(cores)) = &self.cores {
            builder = builder.cores(cores.iter().copied());
        }
        if let Some(Size(bytes)) = self.memory {
            builder = builder.memory_bytes(bytes);
        }
        if let Some(backend) = self.io {
            builder = builder.io(backend);
        }
        if let Some(Span(spin)) = self.spin {
            builder = builder.spin(spin);
        }
        if let Some(Size(bytes)) = self.batch_size {
            builder = builder.batch_bytes(bytes);
        }
        if let Some(Size(bytes)) = self.ring_size {
            builder = builder.ring_bytes(bytes);
        }
        if let Some(Size(bytes)) = self.journal_size {
            builder = builder.journal_bytes(bytes);
        }
        for CoreOverride { cores, settings } in &self.core {
            builder = cores.0.iter().fold(builder, |builder, core| {
                builder.tune_core(*core, (*settings).into())
            });
        }
        builder
    }
}

pub fn cause_of(error: &toml::de::Error) -> String {
    spelling::suggest(error.message()).unwrap_or_else(|| error.message().to_owned())
}

/// Reads a TOML value as if it had been typed after its flag.
pub fn as_typed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    source: D,
) -> Result<Option<T>, D::Error> {
    fn text_of(value: toml::Value) -> Option<String> {
        match value {
            toml::Value::String(text) => Some(text),
            toml::Value::Integer(number) => Some(number.to_string()),
            toml::Value::Array(items) => Some(
                items
                    .into_iter()
                    .map(text_of)
                    .collect::<Option<Vec<_>>>()?
                    .join(","),
            ),
            _ => None,
        }
    }
    let text = text_of(toml::Value::deserialize(source)?);
    let text = text.ok_or_else(|| {
        serde::de::Error::custom(
            "write the value in quotes, in the same form as for the command-line flag",
        )
    })?;
    text.trim()
        .parse()
        .map(Some)
        .map_err(serde::de::Error::custom)
}

fn as_list<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<String>, D::Error> {
    let text: String = as_typed(source)?.unwrap_or_default();
    Ok(text.split_terminator(',').map(str::to_owned).collect())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        units::size(text).map(Self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        units::duration(text).map(Self)
    }
}

/// A list in the notation of `taskset`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Cores(pub Vec<usize>);

impl TryFrom<String> for Cores {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl FromStr for Cores {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.trim().parse::<u16>().ok()?..=last.trim().parse().ok()?)
                .filter(|range| !range.is_empty())
        };
        let ranges = text.split(',').map(range).collect::<Option<Vec<_>>>();
        Ok(Self(
            ranges
                .ok_or("expected a list of cores, such as 0,1 or 4-7")?
                .into_iter()
                .flatten()
                .map(usize::from)
                .collect(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str =
        "# A small machine\ncores = [0, \"2-3\"]\n\nmemory = \"1.5 GiB\"\nspin = 0\n";

    #[test]
    fn file_reads_values_as_flags_do() {
        let cores = Some(Cores(vec![0, 2, 3]));
        let memory = Some(Size(3 << 29));
        let spin = Some(Span(Duration::ZERO));
        assert_eq!(
            Settings::parse(FILE),
            Ok(Settings {
                cores,
                memory,
                spin,
                ..Settings::default()
            })
        );
    }

    #[test]
    fn file_saved_on_windows_reads_like_a_clean_one() {
        assert_eq!(
            Settings::parse(&format!("\u{feff}{}", FILE.replace('\n', "\r\n"))),
            Settings::parse(FILE)
        );
    }

    #[test]
    fn flag_for_a_core_follows_its_table_which_follows_that_of_its_range() {
        let file = Settings::parse(
            "[core.2]\nspin = 0\n[core.2-3]\nspin = \"1ms\"\nring_size = \"1 MiB\"\n",
        )
        .unwrap();
        let typed = [
            "2,3: spin = 1ms, ring-size=1MiB",
            "2:spin=0",
            "3:batch_size=8KiB",
        ]
        .map(|it| it.parse().unwrap());
        let flags = Settings {
            core: typed[2..].to_vec(),
            ..Settings::default()
        };
        assert_eq!(flags.or(file).core, typed);
    }

    #[test]
    fn mistakes_name_their_line_and_the_fix() {
        for (line, fix) in [
            ("data-dir = \"x\"", "did you mean \"data_dir\"?"),
            ("cores = \"3-1\"", "0,1 or 4-7"),
            ("memory = \"lots\"", "1.5GiB"),
            ("memory = 1.5", "in quotes"),
            ("spin = 50", "needs a unit"),
            ("core = 3", "to choose which cores run shards, use `cores`"),
            ("[core.first]", "0,1 or 4-7"),
            ("core.3 = \"5ms\"", "such as [core.3]"),
            ("core.3.ring = 1", "did you mean \"ring_size\"?"),
        ] {
            let error = Settings::parse(&format!("\n{line}\n")).unwrap_err();
            assert!(
                error.starts_with(&format!("line 2, `{line}`")) && error.contains(fix),
                "{error}"
            );
        }
    }
}
