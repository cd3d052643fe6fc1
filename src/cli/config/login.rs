//! Where a server is, and how to be let in, as every client command is told.

use std::convert::Infallible;
use std::path::PathBuf;
use std::str::FromStr;

use crate::client::{Client, ClientBuilder, Credentials, DEFAULT_URL};
use crate::{Error, Result};

/// A URL with its credentials taken out, so that showing it gives nothing away.
#[derive(Clone)]
struct Url(String, Option<Credentials>);

impl FromStr for Url {
    type Err = Infallible;

    fn from_str(url: &str) -> Result<Self, Infallible> {
        let (url, credentials) = Credentials::split_from(url);
        Ok(Self(url, credentials))
    }
}

#[derive(clap::Args)]
pub struct Login {
    /// The server, as tolva://HOST:PORT, unix:PATH or http://HOST:PORT; with TLS, tolvas:// or
    /// https://
    #[arg(long, global = true, env = "TOLVA_URL", hide_env_values = true, default_value = DEFAULT_URL, display_order = 900)]
    url: Url,

    /// The user to connect as. Its secret comes from TOLVA_SECRET, where other programs cannot list
    /// it
    #[arg(
        long,
        global = true,
        env = "TOLVA_USER",
        value_name = "NAME",
        display_order = 902
    )]
    user: Option<String>,

    /// A PEM file of the CAs to trust [default: the system's]
    #[arg(
        long,
        global = true,
        env = "TOLVA_CA_FILE",
        value_name = "FILE",
        display_order = 903
    )]
    pub ca_file: Option<PathBuf>,

    /// The namespace to work in, which AMQP calls a virtual host [default: the default one]
    #[arg(
        long,
        global = true,
        env = "TOLVA_NAMESPACE",
        value_name = "NAME",
        display_order = 904
    )]
    pub namespace: Option<String>,
}

impl Login {
    pub fn url(&self) -> &str {
        &self.url.0
    }

    /// Those in the URL come first.
    pub fn credentials(&self) -> Result<Option<Credentials>> {
        match (&self.url.1, std::env::var("TOLVA_SECRET").ok(), &self.user) {
            (Some(given), ..) => Ok(Some(given.clone())),
            (None, Some(secret), user) => Ok(Some(Credentials {
                user: user.clone(),
                secret: secret.trim().to_owned(),
            })),
            (None, None, Some(user)) => Err(Error::invalid(format!(
                "user {user:?} needs a secret; put it in TOLVA_SECRET"
            ))),
            (None, None, None) => Ok(None),
        }
    }

    /// A client of `url`, which is one of this server's.
    pub fn client_of(&self, url: &str) -> Result<ClientBuilder> {
        let builder = self
            .ca_file
            .iter()
            .fold(Client::builder(url), ClientBuilder::ca_file);
        let builder = self
            .namespace
            .iter()
            .fold(builder, ClientBuilder::namespace);
        Ok(self
            .credentials()?
            .into_iter()
            .fold(builder, |it, Credentials { user, secret }| {
                it.credentials(user.unwrap_or_default(), secret)
            }))
    }
}
