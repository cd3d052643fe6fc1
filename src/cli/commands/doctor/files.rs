//! Loads the files that the settings name, as `tolva serve` does.

use super::advice::Finding;
use crate::cli::config::settings::Settings;
use crate::server::Tls;

/// There is a finding for the certificate only if one is set, and for the other files only if one
/// of them cannot be used.
pub fn check(settings: &Settings) -> impl Iterator<Item = Finding> {
    let others = settings.server().err();
    let others =
        others.map(|error| Finding::new("files", "cannot be loaded").fail(error.to_string()));
    let certificate = match settings.tls() {
        Ok(tls) => tls.as_ref().map(check_expiry),
        Err(error) => Some(Finding::new("certificate", "cannot be loaded").fail(error.to_string())),
    };
    others.into_iter().chain(certificate)
}

fn check_expiry(tls: &Tls) -> Finding {
    let found = match tls.expires_at() {
        Some(time) => format!("valid until {}", humantime::format_rfc3339_seconds(time)),
        None => "loaded".to_owned(),
    };
    let finding = Finding::new("certificate", found);
    match tls.expiry_warning() {
        Some(warning) => finding.warn(format!("Renew it: {warning}.")),
        None => finding,
    }
}
