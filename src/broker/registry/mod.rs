//! The schema registry, as far as one caller's rights go.
//!
//! A subject `T-value` or `T-key` has the rights of the topic `T`, and any other those of its own
//! name. Any right lets its holder read, `publish` or `admin` register, and `admin` do the rest.
//! What affects every subject, as an imported id does, takes `admin` on every name.

mod changes;
mod reads;

use std::sync::Arc;

pub use self::changes::Submission;
use super::Broker;
use crate::model::error::Result;
use crate::model::rights::Right;
use crate::schema::registry::{GLOBAL, Registry};

/// It reads the registry as it was when the handle was made.
pub struct RegistryHandle {
    broker: Broker,
    snapshot: Arc<Registry>,
}

impl Broker {
    /// There is one registry, and rights on it are those in the default namespace.
    pub(crate) fn registry(&self) -> Result<RegistryHandle> {
        let broker = self.within("");
        broker.access().require_entry()?;
        let snapshot = broker.catalog().snapshot().registry.load_full();
        Ok(RegistryHandle { broker, snapshot })
    }
}

impl RegistryHandle {
    fn can_read(&self, subject: &str) -> bool {
        self.broker.access().can_see(owner(subject))
    }

    /// The answer is the same whether or not the subject exists.
    fn require_to_read(&self, subject: &str) -> Result<()> {
        match subject {
            GLOBAL => Ok(()),
            _ => self.broker.access().require_any_right(owner(subject)),
        }
    }

    fn require_to_register(&self, subject: &str) -> Result<()> {
        let access = self.broker.access();
        (access.require(Right::Admin, owner(subject)))
            .or_else(|_| access.require(Right::Publish, owner(subject)))
    }

    fn require_admin(&self, subject: &str) -> Result<()> {
        match subject {
            GLOBAL => self.broker.access().require_for_all(Right::Admin),
            _ => self.broker.access().require(Right::Admin, owner(subject)),
        }
    }
}

/// The name whose rights apply to a subject.
fn owner(subject: &str) -> &str {
    let topic = (subject.strip_suffix("-value")).or_else(|| subject.strip_suffix("-key"));
    topic.unwrap_or(subject)
}
