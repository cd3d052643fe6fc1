//! Where a server is, and how to log in: the flags that every client command has.

use std::convert::Infallible;
use std::path::PathBuf;
use std::str::FromStr;

use crate::client::{ClientBuilder, Credentials, DEFAULT_URL, ServerUrl};
use crate::{Error, Result};

/// Keeps a parse error for later. clap would print the URL with the error, including its secret.
#[derive(Clone)]
struct UrlArgument(Result<ServerUrl>);

impl FromStr for UrlArgument {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.parse()))
    }
}

#[derive(clap::Args)]
pub struct Login {
    /// The server's address: tolva://HOST:PORT, unix:PATH or http://HOST:PORT. For TLS, use
    /// tolvas:// or https://
    #[arg(long, global = true, env = "TOLVA_URL", hide_env_values = true, default_value = DEFAULT_URL, display_order = 900)]
    url: UrlArgument,

    /// The user to connect as. Put the secret in TOLVA_SECRET, which keeps it out of the process
    /// list
    #[arg(
        long,
        global = true,
        env = "TOLVA_USER",
        value_name = "NAME",
        display_order = 902
    )]
    user: Option<String>,

    /// A PEM file of the certificate authorities to trust [default: the system's]
    #[arg(
        long,
        global = true,
        env = "TOLVA_CA_FILE",
        value_name = "FILE",
        display_order = 903
    )]
    pub ca_file: Option<PathBuf>,

    /// A PEM file with the client certificate to log in with, and its chain
    #[arg(
        long,
        global = true,
        env = "TOLVA_CLIENT_CERT",
        value_name = "FILE",
        display_order = 903
    )]
    client_cert: Option<PathBuf>,

    /// A PEM file with the client certificate's private key [default: the --client-cert file]
    #[arg(
        long,
        global = true,
        env = "TOLVA_CLIENT_KEY",
        value_name = "FILE",
        display_order = 903
    )]
    client_key: Option<PathBuf>,

    /// The namespace to work in (a virtual host in AMQP) [default: the default namespace]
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
    pub fn url(&self) -> Result<&ServerUrl> {
        self.url.0.as_ref().map_err(Error::clone)
    }

    /// Credentials in the URL take precedence over the flags.
    pub fn credentials(&self) -> Result<Option<Credentials>> {
        match (
            self.url()?.credentials(),
            std::env::var("TOLVA_SECRET").ok(),
            &self.user,
        ) {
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

    /// The files of the certificate and of its key.
    pub fn certificate(&self) -> Option<(&PathBuf, &PathBuf)> {
        let chain = self.client_cert.as_ref()?;
        Some((chain, self.client_key.as_ref().unwrap_or(chain)))
    }

    /// A client builder for `url`, which must be one of this server's listeners.
    pub fn client_of(&self, url: &ServerUrl) -> Result<ClientBuilder> {
        let builder = self.ca_file.iter().fold(
            ClientBuilder::new(url).name("tolva command line"),
            ClientBuilder::ca_file,
        );
        let builder = (self.certificate().into_iter())
            .fold(builder, |it, (chain, key)| it.certificate(chain, key));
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
