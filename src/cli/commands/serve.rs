//! `tolva serve`: runs the broker and its front ends until a signal or a fault.

use std::io;
use std::path::PathBuf;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::signal_name;

use crate::cli::config::settings::Settings;
use crate::cli::output::logging::start_logging;
use crate::server::{Listener, Server, Tls};
use crate::{Broker, Error, ErrorKind, Result};

/// The manual shows this name in the log, so it does not follow the module's path.
const LOG_TARGET: &str = "tolva::cli::serve";

/// Run the broker.
///
/// Flags override TOLVA_* variables, which override the file given by --config.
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
        start_logging(settings.log_level(), settings.log_format());
        // Bind the ports first, so that a port in use is reported before a long recovery.
        let tls = settings.tls()?;
        let builder = settings.server()?;
        let listeners = Vec::from_iter(
            settings
                .listeners()?
                .into_iter()
                .map(|it| tls.iter().fold(it, Listener::with_tls)),
        );
        let urls = Vec::from_iter(listeners.iter().map(Listener::url));
        builder.check(&listeners)?;
        // A SIGHUP during recovery is handled afterwards.
        let signals = Signals::new([SIGHUP]).map_err(unhandled)?;
        let broker = settings.broker().open()?;
        // Until here, these signals kill the process. That is safe, because recovery tolerates a
        // crash.
        [SIGTERM, SIGINT]
            .into_iter()
            .try_for_each(|signal| signals.add_signal(signal))
            .map_err(unhandled)?;
        let server = builder.start(&broker, listeners)?;
        #[cfg(target_env = "gnu")]
        crate::cli::freed_memory::start_trimming(&broker);
        let version = env!("CARGO_PKG_VERSION");
        let shards = broker.shared().shard_count();
        tracing::info!(target: LOG_TARGET, version, shards, data_dir = %settings.data_dir().display(), "the broker is open");
        urls.iter()
            .for_each(|url| tracing::info!(target: LOG_TARGET, "listening on {url}"));

        wait_for_end(&broker, signals, || {
            reload(&settings, &server, tls.as_ref())
        });
        server.stop();
        broker.close()?;
        tracing::info!(target: LOG_TARGET, "stopped");
        Ok(())
    }
}

/// Returns on a signal, or when the broker stops on a fault.
fn wait_for_end(broker: &Broker, mut signals: Signals, reload: impl Fn()) {
    let broker = broker.for_shard_tasks();
    let waiting = signals.handle();
    std::thread::spawn(move || {
        broker.stopped();
        waiting.close();
    });
    for signal in signals.forever() {
        if signal != SIGHUP {
            return tracing::info!(target: LOG_TARGET, signal = signal_name(signal), "shutting down");
        }
        reload();
    }
}

/// Reloads the users file and the certificate. If a file is invalid, its old contents stay in
/// effect.
fn reload(settings: &Settings, server: &Server, tls: Option<&Tls>) {
    let users = settings
        .users()
        .transpose()
        .map(|users| server.set_users(&users?));
    for (what, outcome) in [("users", users), ("certificate", tls.map(Tls::reload))] {
        match outcome {
            Some(Ok(())) => tracing::info!(target: LOG_TARGET, "reloaded the {what}"),
            Some(Err(error)) => tracing::error!(target: LOG_TARGET, %error, "kept the old {what}"),
            None => {}
        }
    }
}

pub fn stop_signals() -> Result<Signals> {
    Signals::new([SIGTERM, SIGINT]).map_err(unhandled)
}

fn unhandled(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot handle signals: {error}"))
}
