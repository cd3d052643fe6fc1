//! `tolva health`: a container's health check, which needs no shell and no other program.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use ureq::Agent;
use ureq::tls::TlsConfig;

use crate::cli::config::settings::DEFAULT_HTTP;
use crate::{Error, ErrorKind, Result, tls};

const TIMEOUT: Duration = Duration::from_secs(2);

/// Check whether the server on this machine is ready.
///
/// The exit code is 0 if the server is ready, and 1 otherwise. The command requests /readyz, with
/// or without TLS. It sends no credentials and does not verify the server's certificate.
#[derive(clap::Args)]
pub struct Health {
    /// The address of the server's HTTP API, as passed to `tolva serve`
    #[arg(long, env = "TOLVA_HTTP", value_name = "ADDR", default_value = DEFAULT_HTTP)]
    http: String,
}

impl Health {
    pub fn run(self) -> Result<()> {
        let address = match self.http.trim().parse::<SocketAddr>() {
            Ok(SocketAddr::V4(it)) if it.ip().is_unspecified() => {
                SocketAddr::from((Ipv4Addr::LOCALHOST, it.port())).to_string()
            }
            Ok(SocketAddr::V6(it)) if it.ip().is_unspecified() => {
                SocketAddr::from((Ipv6Addr::LOCALHOST, it.port())).to_string()
            }
            _ => self.http.trim().to_owned(),
        };
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(tls::provider())
            .disable_verification(true);
        let config = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(TIMEOUT))
            .tls_config(tls.build());
        let agent = Agent::from(config.build());
        let ask = |scheme| agent.get(format!("{scheme}://{address}/readyz")).call();
        let cause = match ask("http").or_else(|error| ask("https").map_err(|_| error)) {
            Ok(response) if response.status().is_success() => return crate::cli::print("ready"),
            Ok(response) => response.into_body().read_to_string().unwrap_or_default(),
            Err(error) => error.to_string(),
        };
        let message = format!("the server at {address} is not ready: {cause}");
        Err(Error::new(ErrorKind::Unreachable, message))
    }
}
