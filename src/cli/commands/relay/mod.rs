//! `tolva relay`: publishes the rows of a PostgreSQL outbox table (the transactional outbox
//! pattern).
//!
//! Its guarantees follow from three rules:
//!
//! 1. A row is deleted once it is confirmed, and every read starts from the lowest id. There is no
//!    cursor, so a transaction that commits late is not missed.
//! 2. A key's next row is sent only after the previous one is confirmed and deleted. So a rejected
//!    row is never overtaken, and a crash leaves at most one row of each key in doubt.
//! 3. A row's dedupe key never changes, so sending it again stores nothing. This rule, and not the
//!    lock, makes it safe to run two relays.
//!
//! The rules hold only if the relay has its own session, and can see and delete every row. It
//! checks both, and stops if either is false.

mod access;
mod certificate;
mod database;
mod encoding;
mod failure;
mod headers;
mod outbox;
mod pooler;
mod publisher;
mod relay_loop;
mod row;
mod table;
mod tls;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use self::database::Database;
use self::outbox::Location;
use self::publisher::Publisher;
use self::relay_loop::RelayLoop;
use self::table::{BodyType, Table};
use super::serve::stop_signals;
use crate::cli::config::units;
use crate::cli::output::logging::{LogFormat, start_logging};
use crate::cli::output::{counted, print};
use crate::cli::remote::Remote;
use crate::model::limits::check_range;
use crate::model::time::to_ms;
use crate::{Error, Result};

/// The longest that a client can wait for a lost connection. During this time it resends with its
/// own sequence numbers, which do not depend on the dedupe window.
const BROKER_PATIENCE: Duration = Duration::from_mins(10);

/// Publish the rows of a PostgreSQL outbox table, and delete each row once it is confirmed.
///
/// If several relays use the same table, one is active and the others stand by.
///
/// The relay stops with an error if row-level security, a trigger or a rule prevents it from
/// reading or deleting every row. It also stops if it is connected through a connection pooler in
/// transaction mode.
///
/// On SIGINT or SIGTERM, the relay stops after the rows that it has sent are confirmed and deleted.
/// A second signal stops it immediately.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  tolva relay --ddl | psql shop
  tolva relay postgres://relay@localhost/shop")]
pub struct Relay {
    /// The database URL, as postgres://USER@HOST:PORT/NAME?sslmode=MODE&sslrootcert=FILE. You can
    /// put the password in PGPASSWORD
    #[arg(
        env = "TOLVA_DATABASE_URL",
        hide_env_values = true,
        required_unless_present = "ddl"
    )]
    database: Option<String>,

    /// The outbox table, as NAME or SCHEMA.NAME
    #[arg(long, default_value = "outbox")]
    table: Table,

    /// Print the SQL that creates the table, with a body column of this type, and exit
    #[arg(long, value_name = "TYPE", num_args = 0..=1, default_missing_value = "text")]
    ddl: Option<BodyType>,

    /// How often to check for new rows when no NOTIFY arrives
    #[arg(long, default_value = "1s", value_name = "DURATION", value_parser = units::duration)]
    poll: Duration,

    /// How long this relay may be unresponsive before PostgreSQL ends its session, so that another
    /// relay can take over
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = units::duration)]
    takeover: Duration,

    #[command(flatten)]
    remote: Remote,
}

impl Relay {
    pub fn run(self) -> Result<()> {
        if let Some(body) = self.ddl {
            return print(self.table.ddl(body));
        }
        self.check()?;
        start_logging(LevelFilter::INFO, LogFormat::Text);
        let database = Database::new(
            self.database.as_deref().unwrap_or_default(),
            std::env::var_os("PGPASSWORD"),
        )?;
        let location = Location {
            database,
            table: self.table,
            takeover: self.takeover,
        };
        let outbox = location
            .open()
            .map_err(|failure| location.explain(&failure))?;
        let publisher = Publisher::new(
            self.remote
                .connect_with(|client| client.patience(BROKER_PATIENCE))?,
        );
        // Each poll also tells PostgreSQL that this relay is alive.
        let poll = self.poll.min(self.takeover / 3);
        let published =
            RelayLoop::new(location, publisher, poll, stop_on_signals()?).run(outbox)?;
        let summary = || format!("published {}", counted(published, "row"));
        self.remote
            .report(&serde_json::json!({"published": published}), summary)
    }

    fn check(&self) -> Result<()> {
        if database::SCHEMES.contains(&self.remote.url()?.scheme()) {
            return Err(Error::invalid(
                "--url is the Tolva server; give the database's URL as the argument",
            ));
        }
        check_range("--poll in milliseconds", to_ms(self.poll), 1, u64::MAX)?;
        check_range(
            "--takeover in seconds",
            self.takeover.as_secs(),
            1,
            24 * 3600,
        )
    }
}

fn stop_on_signals() -> Result<Arc<AtomicBool>> {
    let mut signals = stop_signals()?;
    let is_stopping = Arc::new(AtomicBool::new(false));
    let flag = is_stopping.clone();
    thread::spawn(move || {
        let mut signals = signals.forever();
        signals.next();
        flag.store(true, Ordering::Relaxed);
        tracing::info!(
            "stopping after the sent rows are confirmed; send the signal again to stop \
             immediately"
        );
        signals.next();
        std::process::exit(1);
    });
    Ok(is_stopping)
}
