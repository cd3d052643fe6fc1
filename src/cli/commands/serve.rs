//! `tolva serve`: runs the broker and its front ends until a signal or a fault.

use std::ffi::c_int;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::{Either, select};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag::{register_conditional_default, register_conditional_shutdown};
use signal_hook::iterator::{Handle, Signals};
use signal_hook::low_level::signal_name;

use crate::blocking::block_on;
use crate::cli::config::settings::Settings;
use crate::cli::file_system::Medium;
use crate::cli::output::logging::start_logging;
#[cfg(feature = "cluster")]
use crate::cluster;
use crate::server::{Listener, Server, ServerBuilder, Tls};
use crate::{Broker, Error, ErrorKind, Result};

/// The manual shows this name in the log, so it does not follow the module's path.
const LOG_TARGET: &str = "tolva::cli::serve";

/// Run the broker.
///
/// Flags override TOLVA_* environment variables, which override the --config file.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  tolva serve --data-dir /var/lib/tolva
  tolva serve --amqp --kafka --sqs
  tolva serve --config tolva.toml")]
pub struct Serve {
    /// A TOML settings file. Its keys are these flags' names with underscores, such as data_dir =
    /// "/var/lib/tolva"
    #[arg(long, env = "TOLVA_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    settings: Settings,
}

/// What lasts for the whole process. In a cluster, the broker and its server may be started again.
struct Process {
    settings: Settings,
    tls: Option<Tls>,
    builder: ServerBuilder,
    listeners: Vec<Listener>,
    signal_handle: Handle,
    signals: flume::Receiver<c_int>,
}

#[derive(PartialEq, Eq)]
enum End {
    Signal,
    BrokerStopped,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let settings = self.settings.or_file(self.config.as_deref())?;
        start_logging(settings.log_level(), settings.log_format());
        #[cfg(feature = "cluster")]
        if let Some(config) = settings.node().bind()? {
            return Process::new(settings)?.run_node(&config);
        }
        Process::new(settings)?.run_alone()
    }
}

impl Process {
    /// Binds the ports first, so that a port in use is reported before a long recovery.
    fn new(settings: Settings) -> Result<Self> {
        let tls = settings.tls()?;
        warn_of_expiry(tls.as_ref());
        let builder = settings.server()?;
        let with_tls = |listener| tls.iter().fold(listener, Listener::with_tls);
        let listeners = Vec::from_iter(settings.listeners()?.into_iter().map(with_tls));
        builder.check(&listeners)?;
        // A SIGHUP during recovery is handled afterwards.
        let mut incoming = Signals::new([SIGHUP]).map_err(unhandled)?;
        let signal_handle = incoming.handle();
        let (sender, signals) = flume::unbounded();
        std::thread::spawn(move || incoming.forever().try_for_each(|it| sender.send(it)));
        Ok(Self {
            settings,
            tls,
            builder,
            listeners,
            signal_handle,
            signals,
        })
    }

    fn run_alone(mut self) -> Result<()> {
        let is_recovering = self.handle_stop_signals()?;
        let broker = self.settings.broker().open()?;
        is_recovering.store(false, Relaxed);
        let urls = self.urls();
        let listeners = std::mem::take(&mut self.listeners);
        let server = self.builder.clone().start(&broker, listeners)?;
        self.announce(&broker, &urls);
        self.wait_for_end(&broker, &server);
        server.stop();
        broker.close()?;
        tracing::info!(target: LOG_TARGET, "stopped");
        Ok(())
    }

    /// Each round is one epoch of this node. Clients that connect between two of them wait.
    #[cfg(feature = "cluster")]
    fn run_node(mut self, config: &cluster::NodeConfig) -> Result<()> {
        /// No node serves meanwhile, so it is shorter than any other server's.
        const PRIMARY_GRACE: std::time::Duration = std::time::Duration::from_millis(100);
        let is_recovering = self.handle_stop_signals()?;
        let place = config.join.iter().filter(|it| **it < config.peer).count();
        let builder = self.settings.broker().first_core(place);
        loop {
            let (shared, threads) = builder.start_shards()?;
            let seed = crate::model::random_u64();
            let (node, broker) = block_on(cluster::start(&shared, config.clone(), seed))?;
            let broker = broker.with_threads(threads);
            is_recovering.store(false, Relaxed);
            let listeners = self.listeners.iter().map(Listener::try_clone);
            let listeners = listeners.collect::<Result<_>>()?;
            let server = (self.builder.clone()).start_on_node(&broker, listeners, node.clone())?;
            self.announce(&broker, &self.urls());
            let end = self.wait_for_end(&broker, &server);
            is_recovering.store(end == End::BrokerStopped, Relaxed);
            #[cfg(target_env = "gnu")]
            crate::cli::freed_memory::shrink_arenas_on_free();
            if end == End::Signal && !node.is_serving() {
                server.stop();
            } else {
                block_on(node.stop_serving());
                server.stop_within(PRIMARY_GRACE);
            }
            if end == End::Signal {
                self.listeners.clear();
                block_on(node.leave());
            }
            match broker.close() {
                Err(error) if error.kind() != ErrorKind::OutcomeUnknown => return Err(error),
                _ if end == End::Signal => break,
                _ => tracing::info!(target: LOG_TARGET, "recovering, to continue as a standby"),
            }
        }
        tracing::info!(target: LOG_TARGET, "stopped");
        Ok(())
    }

    /// While the flag that it returns is set, they end the process at once. A recovery may be long or
    /// hang on the disk, and it tolerates a crash.
    fn handle_stop_signals(&self) -> Result<Arc<AtomicBool>> {
        let is_recovering = Arc::new(AtomicBool::new(true));
        for signal in [SIGTERM, SIGINT] {
            let flag = is_recovering.clone();
            let registered = match std::process::id() {
                // No signal that the first process of a container sends to itself can kill it.
                1 => register_conditional_shutdown(signal, 128 + signal, flag),
                _ => register_conditional_default(signal, flag),
            };
            (registered.and_then(|_| self.signal_handle.add_signal(signal))).map_err(unhandled)?;
        }
        Ok(is_recovering)
    }

    fn urls(&self) -> Vec<String> {
        self.listeners.iter().map(Listener::url).collect()
    }

    fn announce(&self, broker: &Broker, urls: &[String]) {
        #[cfg(target_env = "gnu")]
        crate::cli::freed_memory::start_trimming(broker);
        let version = env!("CARGO_PKG_VERSION");
        let shards = broker.shared().shard_count();
        let data_dir = self.settings.data_dir().display();
        let io = broker
            .shared()
            .io
            .get()
            .map(|it| tracing::field::display(it.backend));
        tracing::info!(target: LOG_TARGET, version, shards, io, %data_dir, "the broker is open");
        let medium = Medium::of(self.settings.data_dir());
        if let Some(risk) = medium.ok().and_then(|(_, it)| it.risk_of_loss()) {
            tracing::warn!(target: LOG_TARGET, "the data directory {data_dir} is not persistent. \
                {risk}");
        }
        for url in urls {
            tracing::info!(target: LOG_TARGET, "listening on {url}");
        }
    }

    fn wait_for_end(&mut self, broker: &Broker, server: &Server) -> End {
        loop {
            let stopped = Box::pin(broker.stopped_async());
            let signal = match block_on(select(self.signals.recv_async(), stopped)) {
                Either::Left((Ok(signal), _)) => signal,
                _ => return End::BrokerStopped,
            };
            if signal != SIGHUP {
                tracing::info!(target: LOG_TARGET, signal = signal_name(signal), "shutting down");
                return End::Signal;
            }
            self.reload(server);
        }
    }

    /// Reloads the users file and the certificate. If a file is invalid, its old contents stay in
    /// effect.
    fn reload(&mut self, server: &Server) {
        let users = self.settings.users().transpose().map(|users| {
            let users = users?;
            server.set_users(&users)?;
            self.builder = self.builder.clone().users(users);
            Ok(())
        });
        let certificate = self.tls.as_ref().map(Tls::reload);
        for (what, outcome) in [("users", users), ("certificate", certificate)] {
            match outcome {
                Some(Ok(())) => tracing::info!(target: LOG_TARGET, "reloaded the {what}"),
                Some(Err(error)) => {
                    tracing::error!(target: LOG_TARGET, %error, "kept the old {what}");
                }
                None => {}
            }
        }
        warn_of_expiry(self.tls.as_ref());
    }
}

fn warn_of_expiry(tls: Option<&Tls>) {
    if let Some(warning) = tls.and_then(Tls::expiry_warning) {
        tracing::warn!(target: LOG_TARGET, "{warning}; replace it, and send SIGHUP");
    }
}

pub fn stop_signals() -> Result<Signals> {
    Signals::new([SIGTERM, SIGINT]).map_err(unhandled)
}

fn unhandled(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot handle signals: {error}"))
}
