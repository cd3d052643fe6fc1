//! A user's name and secret, which may come as part of a URL.

use std::fmt;

use percent_encoding::percent_decode_str;

#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    /// With none, the secret alone says who it is.
    pub user: Option<String>,
    pub secret: String,
}

impl Credentials {
    /// Takes `user:secret@` out of a URL, so that the rest can be shown.
    pub fn split_from(url: &str) -> (String, Option<Self>) {
        let url = url.trim();
        let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
        let Some((given, place)) = rest.rsplit_once('@').filter(|_| !url.starts_with("unix:"))
        else {
            return (url.to_owned(), None);
        };
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, secret) = given.split_once(':').unwrap_or(("", given));
        (
            format!("{scheme}{place}"),
            Some(Self {
                user: Some(decoded(user)).filter(|it| !it.is_empty()),
                secret: decoded(secret),
            }),
        )
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}
