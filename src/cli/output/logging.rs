//! The log, which goes to standard error.

use std::io::{self, IsTerminal};
use std::str::FromStr;
use std::sync::OnceLock;

use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::{log_fields, note};
use crate::Error;

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    #[default]
    Text,
    /// One object a line.
    Json,
}

impl FromStr for LogFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err("write text or json"),
        }
    }
}

pub fn start_logging(level: LevelFilter, format: LogFormat) {
    // Reporting a failed write would panic, so a closed log pipe would take the broker down with
    // it.
    let log = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(level)
        .log_internal_errors(false);
    // The Raft library reports every retry. The node logs what an operator needs in its own words.
    let of_raft = match level {
        LevelFilter::DEBUG => LevelFilter::INFO,
        LevelFilter::TRACE => LevelFilter::DEBUG,
        _ => LevelFilter::OFF,
    };
    let targets = (Targets::new().with_default(level)).with_target("openraft", of_raft);
    match FORMAT.get_or_init(|| format) {
        LogFormat::Text => {
            let log = log.with_ansi(wants_colour()).fmt_fields(log_fields());
            log.finish().with(targets).init();
        }
        LogFormat::Json => log.json().flatten_event(true).finish().with(targets).init(),
    }
}

/// Logs the error that ends the process. In JSON mode it is logged as JSON too, so that log
/// collectors can parse it.
pub fn log_fatal(error: &Error) {
    if FORMAT.get() == Some(&LogFormat::Json) && tracing::enabled!(Level::ERROR) {
        tracing::error!(code = error.kind().code(), "{error}");
    } else {
        note(format_args!("error: {error}"));
    }
}

fn wants_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty())
}
