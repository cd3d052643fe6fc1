//! What a user may do, by patterns of names.

use std::fmt;

use super::error::{Error, ErrorKind, Result};

/// None of them implies another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Publish,
    /// Leasing and settling, and every other way to see a message.
    Consume,
    /// Creating, changing, emptying and deleting.
    Admin,
}

/// In a pattern, `*` stands for any run of characters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rights {
    pub user: String,
    pub publish: Vec<String>,
    pub consume: Vec<String>,
    pub admin: Vec<String>,
    /// The namespaces in which the patterns hold.
    pub namespaces: Vec<String>,
}

impl Right {
    pub const ALL: [Self; 3] = [Self::Publish, Self::Consume, Self::Admin];
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Publish => "publish",
            Self::Consume => "consume",
            Self::Admin => "admin",
        })
    }
}

impl Rights {
    pub fn patterns(&self, right: Right) -> &[String] {
        match right {
            Right::Publish => &self.publish,
            Right::Consume => &self.consume,
            Right::Admin => &self.admin,
        }
    }

    pub fn may_enter(&self, namespace: &str) -> bool {
        self.namespaces
            .iter()
            .any(|pattern| matches(super::limits::canonical_namespace(pattern), namespace))
    }

    pub fn has(&self, right: Right, name: &str) -> bool {
        self.patterns(right)
            .iter()
            .any(|pattern| matches(pattern, name))
    }

    /// Whether the right holds for every name that there could be.
    pub fn has_for_all(&self, right: Right) -> bool {
        self.patterns(right)
            .iter()
            .any(|pattern| matches_all(pattern))
    }

    pub fn may_enter_all(&self) -> bool {
        self.namespaces.iter().any(|pattern| matches_all(pattern))
    }

    /// `lack` says what the user does not have, as in "has no publish right on X".
    pub fn refusal(&self, lack: impl fmt::Display) -> Error {
        Error::new(
            ErrorKind::Forbidden,
            format!(
                "user {:?} {lack}; an operator can grant it in the users file",
                self.user
            ),
        )
    }

    pub fn check_entry(&self, namespace: &str) -> Result<()> {
        if self.may_enter(namespace) {
            Ok(())
        } else {
            Err(self.refusal(format_args!("has no right to the namespace {namespace:?}")))
        }
    }
}

fn matches_all(pattern: &str) -> bool {
    !pattern.is_empty() && pattern.bytes().all(|byte| byte == b'*')
}

/// Matches each part greedily at its earliest position, which never needs backtracking.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name
        .strip_prefix(first)
        .and_then(|name| name.strip_suffix(last));
    between
        .and_then(|name| {
            middle
                .split('*')
                .try_fold(name, |name, part| Some(name.split_once(part)?.1))
        })
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn star_stands_for_any_run_and_nothing_else_is_special() {
        for (pattern, yes, no) in [
            ("jobs", "jobs", "jobs2"),
            ("", "", "a"),
            ("jobs*", "jobs", "job"),
            ("*.dlq", "a.b.dlq", "a.dlq.b"),
            ("a*a", "aa", "a"),
            ("a*b*c", "abbc", "acb"),
            ("*b*b*", "bb", "ab"),
            ("a.?", "a.?", "ab?"),
            ("é**", "éé", "e"),
        ] {
            assert!(matches(pattern, yes) && !matches(pattern, no), "{pattern}");
        }
    }
}
