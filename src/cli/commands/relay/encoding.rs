//! Converts the text of rows from the database's encoding to UTF-8.
//!
//! If PostgreSQL converted it as part of a read, one invalid byte would fail the whole read. So a
//! read returns the bytes as they are stored, and a value that cannot be converted affects only its
//! own row.

use postgres::Client;
use postgres::error::SqlState;

use super::failure::RelayResult;

/// A value of a text column.
pub struct Text {
    /// The stored bytes. They are replaced with UTF-8 if the conversion succeeds.
    bytes: Vec<u8>,
    is_utf8: bool,
}

pub enum Encoding {
    /// Includes `SQL_ASCII`, which stores any bytes. They are assumed to be UTF-8.
    Utf8,
    Other,
}

impl Text {
    pub fn new(bytes: Vec<u8>) -> Self {
        // Every encoding that a database can have agrees with UTF-8 on ASCII.
        Self {
            is_utf8: bytes.is_ascii(),
            bytes,
        }
    }

    /// Equal values give equal results, even if they have no UTF-8 form.
    pub fn to_string_lossy(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    pub fn into_utf8(self) -> Option<Vec<u8>> {
        self.is_utf8.then_some(self.bytes)
    }
}

/// The SQL for the stored bytes of a column, as text.
pub fn stored_bytes(column: &str) -> String {
    format!("convert_to({column}::text, 'SQL_ASCII')")
}

impl Encoding {
    pub fn of(session: &mut Client) -> RelayResult<Self> {
        let is_utf8 = session
            .query_one("SELECT getdatabaseencoding() IN ('UTF8', 'SQL_ASCII')", &[])?
            .try_get(0)?;
        Ok(if is_utf8 { Self::Utf8 } else { Self::Other })
    }

    /// Converts each value that has a UTF-8 form.
    pub fn convert<'a>(
        &self,
        session: &mut Client,
        values: impl Iterator<Item = &'a mut Text>,
    ) -> RelayResult<()> {
        let pending = values.filter(|value| !value.is_utf8);
        match self {
            Self::Utf8 => {
                pending.for_each(|value| value.is_utf8 = str::from_utf8(&value.bytes).is_ok())
            }
            Self::Other => convert_in_database(session, &mut Vec::from_iter(pending))?,
        }
        Ok(())
    }
}

/// Converts all in one statement. If that fails, it bisects to find the values at fault.
fn convert_in_database(session: &mut Client, values: &mut [&mut Text]) -> RelayResult<()> {
    const CONVERT: &str = "SELECT convert(value, getdatabaseencoding(), 'UTF8')
                           FROM unnest($1::bytea[]) WITH ORDINALITY AS given (value, place) ORDER BY place";
    const BAD_TEXT: [SqlState; 2] = [
        SqlState::UNTRANSLATABLE_CHARACTER,
        SqlState::CHARACTER_NOT_IN_REPERTOIRE,
    ];
    if values.is_empty() {
        return Ok(());
    }
    let stored = Vec::from_iter(values.iter().map(|value| &value.bytes[..]));
    match session.query(CONVERT, &[&stored]) {
        Ok(rows) => {
            for (value, row) in values.iter_mut().zip(rows) {
                **value = Text {
                    bytes: row.try_get(0)?,
                    is_utf8: true,
                };
            }
        }
        Err(error) if error.code().is_none_or(|code| !BAD_TEXT.contains(code)) => {
            return Err(error.into());
        }
        Err(_) if values.len() == 1 => {}
        Err(_) => {
            let (first, second) = values.split_at_mut(values.len() / 2);
            convert_in_database(session, first)?;
            convert_in_database(session, second)?;
        }
    }
    Ok(())
}
