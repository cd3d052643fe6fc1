//! The errors that end a database session.

use crate::Error;

pub type RelayResult<T> = Result<T, RelayError>;

pub enum RelayError {
    /// No session could be opened. The relay tries again.
    Connect(Error),
    /// A statement failed, or the session was lost. The relay connects again.
    Sql(postgres::Error),
    /// The table's name now refers to another table, which has its own lock. The relay reconnects.
    Replaced,
    /// The database is set up so that the relay would miss rows, repeat them, or disturb other
    /// clients. The relay stops. The text has the cause and the fix.
    Misconfigured(String),
}

impl From<postgres::Error> for RelayError {
    fn from(error: postgres::Error) -> Self {
        Self::Sql(error)
    }
}
