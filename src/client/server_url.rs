//! A server's URL as a user gives it, and the credentials that it may carry.
//!
//! Invariant: nothing here shows a secret. A [`ServerUrl`] displays without its credentials and its
//! query, and text that cannot be parsed is never quoted, since any part of it may be a secret.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use url::{Position, Url};

use crate::model::error::{Error, Result};

pub const FORMS: &str = "write it as tolva://host:7681 or unix:/path";

#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    /// If it is `None`, the secret alone identifies the user.
    pub user: Option<String>,
    pub secret: String,
}

/// A URL with any scheme. The default scheme is `tolva://`.
#[derive(Clone)]
pub struct ServerUrl {
    location: Location,
    credentials: Option<Credentials>,
    /// The other nodes of a cluster.
    alternatives: Vec<ServerUrl>,
}

#[derive(Clone)]
pub enum Location {
    /// It has a host, and no credentials.
    Network(Url),
    Unix(PathBuf),
}

impl FromStr for ServerUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        match text.strip_prefix("unix:") {
            Some(path) => Self::parse_unix(path),
            None => Self::parse_list(text),
        }
    }
}

impl ServerUrl {
    /// A socket's path is taken as it is, like any other file's: it may be relative, and nothing in
    /// it is percent-encoded.
    fn parse_unix(path: &str) -> Result<Self> {
        let path = path.strip_prefix("//").unwrap_or(path);
        if path.is_empty() {
            return Err(unreadable("it has no socket path", FORMS));
        }
        Ok(Self {
            location: Location::Unix(path.into()),
            credentials: None,
            alternatives: Vec::new(),
        })
    }

    fn parse_network(text: &str) -> Result<Self> {
        let advice = if text.contains('@') {
            "write it as tolva://user:secret@host:7681, with the user and the secret percent-encoded"
        } else {
            FORMS
        };
        let mut url = Url::parse(text).map_err(|cause| unreadable(cause, advice))?;
        if !url.has_host() {
            return Err(unreadable(url::ParseError::EmptyHost, advice));
        }
        // A bare `/`, `?` or `#` in a secret ends the host early, so the secret would be shown.
        if url[Position::BeforePath..].contains('@') {
            return Err(unreadable("it has an @ after the host", advice));
        }
        let credentials = Credentials::of(&url);
        url.set_username("")
            .and_then(|()| url.set_password(None))
            .map_err(|()| unreadable("its scheme is not supported", advice))?;
        Ok(Self {
            location: Location::Network(url),
            credentials,
            alternatives: Vec::new(),
        })
    }

    /// Hosts or whole URLs, with commas between them. A host has the scheme of the URL before it.
    fn parse_list(text: &str) -> Result<Self> {
        let mut urls: Vec<Self> = Vec::new();
        let mut rest = text;
        while !rest.is_empty() || urls.is_empty() {
            let (item, after) = split_first_url(rest);
            let scheme = urls.last().map_or("tolva", Self::scheme);
            urls.push(match item.contains("://") {
                true => Self::parse_network(item)?,
                false => Self::parse_network(&format!("{scheme}://{item}"))?,
            });
            rest = after.trim_start();
        }
        let mut first = urls.remove(0);
        let is_native = |url: &Self| matches!(url.scheme(), "tolva" | "tolvas");
        if !urls.is_empty() && !is_native(&first) {
            let advice = "write them as tolva://host1:7681,host2:7681";
            return Err(unreadable("only native addresses can be listed", advice));
        }
        if (urls.iter()).any(|it| it.credentials.is_some() && it.credentials != first.credentials) {
            let advice =
                "give the credentials once, as in tolva://user:secret@host1:7681,host2:7681";
            return Err(unreadable("its hosts have different credentials", advice));
        }
        first.alternatives = urls;
        Ok(first)
    }

    pub fn alternatives(&self) -> &[Self] {
        &self.alternatives
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    pub fn credentials(&self) -> Option<&Credentials> {
        self.credentials.as_ref()
    }

    /// The scheme, in lower case.
    pub fn scheme(&self) -> &str {
        match &self.location {
            Location::Network(url) => url.scheme(),
            Location::Unix(_) => "unix",
        }
    }

    pub fn has_tls(&self) -> bool {
        matches!(self.scheme(), "tolvas" | "https")
    }

    /// A name, or an IP address without brackets. A Unix socket has none.
    pub fn host(&self) -> Option<&str> {
        match &self.location {
            Location::Network(url) => Some(url.host_str()?.trim_matches(['[', ']'])),
            Location::Unix(_) => None,
        }
    }

    /// Takes the host of `other`, if both have one.
    #[cfg(feature = "cli")]
    pub fn set_host_from(&mut self, other: &Self) -> Result<()> {
        match (&mut self.location, &other.location) {
            (Location::Network(url), Location::Network(other)) => url
                .set_host(other.host_str())
                .map_err(|cause| unreadable(cause, FORMS)),
            _ => Ok(()),
        }
    }
}

impl Credentials {
    /// From `user:secret@`, or from `secret@` alone.
    fn of(url: &Url) -> Option<Self> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        match (url.username(), url.password()) {
            ("", None) => None,
            (secret, None) | ("", Some(secret)) => Some(Self {
                user: None,
                secret: decode(secret),
            }),
            (user, Some(secret)) => Some(Self {
                user: Some(decode(user)),
                secret: decode(secret),
            }),
        }
    }
}

/// A secret may have commas, so only one after the URL's last `@` ends it.
fn split_first_url(text: &str) -> (&str, &str) {
    let start = text.find("://").filter(|at| !text[..*at].contains(','));
    let start = start.map_or(0, |at| at + "://".len());
    let end = text[start..]
        .find("://")
        .map_or(text.len(), |at| start + at);
    let host = text[..end].rfind('@').unwrap_or(start);
    match text[host..].find(',') {
        Some(at) => (text[..host + at].trim_end(), &text[host + at + 1..]),
        None => (text, ""),
    }
}

fn unreadable(cause: impl fmt::Display, advice: &str) -> Error {
    Error::invalid(format!(
        "the server's URL cannot be read: {cause}; {advice}"
    ))
}

/// With no slash at the end, so that a path can be added.
impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            Location::Network(url) => f.write_str(url[..Position::AfterPath].trim_end_matches('/')),
            Location::Unix(path) => write!(f, "unix:{}", path.display()),
        }?;
        (self.alternatives.iter()).try_for_each(|other| write!(f, ",{other}"))
    }
}

impl fmt::Debug for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::address::Address;

    #[test]
    fn credentials_are_decoded_and_left_out_of_what_is_shown() {
        for (typed, shown, user, secret) in [
            ("tolvas://me:pw@box", "tolvas://box", Some("me"), "pw"),
            ("me:pw@box:1", "tolva://box:1", Some("me"), "pw"),
            ("tolva://pw@[::1]:1/", "tolva://[::1]:1", None, "pw"),
            ("tolva://:pw@box", "tolva://box", None, "pw"),
            ("m%40e:a%2Fb@box", "tolva://box", Some("m@e"), "a/b"),
            ("me:a@b:c+é@box", "tolva://box", Some("me"), "a@b:c+é"),
            ("me:a,b@box", "tolva://box", Some("me"), "a,b"),
            (
                "tolvas://me:a,b@x:1, y,",
                "tolvas://x:1,tolvas://y",
                Some("me"),
                "a,b",
            ),
            (
                "tolva://pw@x,tolva://pw@[::1]:2",
                "tolva://x,tolva://[::1]:2",
                None,
                "pw",
            ),
            ("HTTP://me:pw@box/mq/", "http://box/mq", Some("me"), "pw"),
        ] {
            let url: ServerUrl = typed.parse().unwrap();
            let credentials = url.credentials().expect(typed);
            assert_eq!(url.to_string(), shown);
            assert_eq!(credentials.user.as_deref(), user, "{typed}");
            assert_eq!(credentials.secret, secret, "{typed}");
        }
    }

    #[test]
    fn socket_path_is_taken_literally() {
        let typed = "unix:../my files/a@b%20#1.sock";
        let url: ServerUrl = typed.parse().unwrap();
        assert_eq!(url.to_string(), typed);
        assert!(url.credentials().is_none());
    }

    #[test]
    fn no_error_shows_a_secret() {
        for wrong in [
            "tolva://me:s3cret",
            "tolva://me:s3cret,a",
            "tolva://a,tolva://s3cret@b",
            "tolva://me:s3cret@",
            "tolva://me:s3cret@box:x",
            "tolva://me:s3cret@box/path",
            "tolva://s3cret/a@box",
            "tolva://me:1/s3cret@box",
            "tolva://s3cret?a@box",
            "tolva://s3cret#a@box",
            "http://s3cret\\a@box",
            "tolva:/me:s3cret@box",
            "me:s3cret://a@box",
            "tolva://box?secret=s3cret",
            "amqp://me:s3cret@box",
            "postgres://box/shop?password=s3cret",
        ] {
            let error = wrong.parse::<Address>().expect_err(wrong);
            assert!(!error.to_string().contains("s3cret"), "{error}");
        }
    }
}
