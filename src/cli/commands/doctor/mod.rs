//! `tolva doctor`: compares the machine with the broker's settings, and says what to change.

mod advice;
mod disk;
mod files;
#[cfg(feature = "cluster")]
mod peers;
mod readings;

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use self::advice::{Finding, Status};
use self::readings::Readings;
use crate::Result;
use crate::cli::config::settings::Settings;
use crate::cli::output::json_line;

/// Check whether this machine is set up well for the broker, and suggest changes.
///
/// Run this command as the broker's user, with the same flags as `tolva serve`. It changes nothing,
/// and is safe to run while the broker is running.
///
/// The exit code is 0 if there are no problems, 1 if the broker cannot run, and 3 if the broker can
/// run but something should be changed.
#[derive(clap::Args)]
#[command(after_long_help = "Example:
  tolva doctor --data-dir /var/lib/tolva --cores 0-3")]
pub struct Doctor {
    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,

    /// The broker's TOML settings file
    #[arg(long, env = "TOLVA_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten, next_help_heading = "The broker's settings")]
    settings: Settings,
}

impl Doctor {
    pub fn run(self) -> Result<ExitCode> {
        let settings = self.settings.or_file(self.config.as_deref())?;
        let findings = examine(&settings)?;
        let status = findings
            .iter()
            .map(|finding| finding.status)
            .max()
            .unwrap_or(Status::Ok);
        match self.json {
            true => crate::cli::print(json_line(
                &serde_json::json!({"status": status, "checks": findings}),
            ))?,
            false => crate::cli::print(table(&findings, status))?,
        }
        Ok(ExitCode::from(match status {
            Status::Ok => 0,
            Status::Fail => 1,
            Status::Warn => 3,
        }))
    }
}

fn examine(settings: &Settings) -> Result<Vec<Finding>> {
    let readings = Readings::take(settings.broker().layout()?, settings.data_dir());
    let mut findings = advice::evaluate(&readings);
    findings.extend(files::check(settings));
    #[cfg(feature = "cluster")]
    if let Some(config) = settings.node().unbound()?
        && readings.io.is_ok()
    {
        findings.extend(peers::check(config, settings.broker().layout()?.cores[0])?);
    }
    Ok(findings)
}

fn table(findings: &[Finding], status: Status) -> String {
    let mut table = format!("{:<13}{:<8}FOUND\n", "CHECK", "STATUS");
    for Finding {
        check,
        status,
        found,
        ..
    } in findings
    {
        writeln!(table, "{check:<13}{:<8}{found}", status.name()).ok();
    }
    table += match status {
        Status::Ok => "\nNothing needs to change.",
        Status::Warn => "\nThe broker can run here. Recommended changes:",
        Status::Fail => "\nThe broker cannot run here. Make these changes:",
    };
    for (check, advice) in findings
        .iter()
        .filter_map(|it| Some((it.check, it.advice.as_ref()?)))
    {
        write!(table, "\n- {check}: {advice}").ok();
    }
    table
}
