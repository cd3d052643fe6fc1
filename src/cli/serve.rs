//! `tolva serve`: runs the broker and its front ends until a signal or a fault.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::signal_name;
use tracing::level_filters::LevelFilter;

use super::settings::Settings;
use crate::server::{Listener, Server};
use crate::{Broker, Error, ErrorKind, Result};

/// Run the broker.
///
/// Flags beat TOLVA_* variables, which beat the file given by --config.
#[derive(clap::Args)]
pub struct Serve {
    /// A TOML file of settings, named as these flags are, such as data_dir = "/var/lib/tolva"
    #[arg(long, env = "TOLVA_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    settings: Settings,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let settings = self.settings.or_file(self.config.as_deref())?;
        start_logging(settings.log_level());
        // Ports come first, so that one that is taken is found out before a long recovery.
        let listeners = settings.listeners()?;
        let urls = Vec::from_iter(listeners.iter().map(Listener::url));
        if listeners.iter().filter_map(Listener::address).any(|address| !address.ip().is_loopback()) {
            tracing::warn!("listening beyond loopback: whoever can connect can read and delete every queue");
        }
        let broker = settings.broker().open()?;
        // Until here a signal simply kills the process, which recovery is as safe against as it is against a crash.
        let signals = stop_signals()?;
        let server = Server::start(&broker, listeners)?;
        let (version, shards) = (env!("CARGO_PKG_VERSION"), broker.shared().shard_count());
        tracing::info!(version, shards, data_dir = %settings.data_dir().display(), "the broker is open");
        urls.iter().for_each(|url| tracing::info!("listening on {url}"));

        wait_for_end(&broker, signals);
        server.stop();
        broker.close()?;
        tracing::info!("stopped");
        Ok(())
    }
}

/// Returns on a signal, or when the broker stops on a fault.
fn wait_for_end(broker: &Broker, mut signals: Signals) {
    let (broker, waiting) = (broker.borrowed(), signals.handle());
    std::thread::spawn(move || {
        broker.stopped();
        waiting.close();
    });
    if let Some(signal) = signals.forever().next() {
        tracing::info!(signal = signal_name(signal), "shutting down");
    }
}

pub fn stop_signals() -> Result<Signals> {
    Signals::new([SIGTERM, SIGINT])
        .map_err(|error| Error::new(ErrorKind::Io, format!("cannot handle signals: {error}")))
}

pub fn start_logging(level: LevelFilter) {
    let wants_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(wants_colour).with_max_level(level);
    // Reporting a failed write would panic, so a closed log pipe would take the broker down with it.
    log.log_internal_errors(false).init();
}
