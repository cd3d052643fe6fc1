//! The outbox table's name, and the SQL that creates it.

use std::fmt;
use std::str::FromStr;

use crate::limits::MAX_NAME_BYTES;

/// With the table's OID after it, this names the channel that its trigger notifies.
pub const CHANNEL_PREFIX: &str = "tolva_outbox_";

/// It displays quoted, as SQL needs it.
#[derive(Clone, Debug)]
pub struct Table {
    schema: Option<String>,
    name: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum BodyType {
    Text,
    Jsonb,
    Bytea,
}

impl FromStr for Table {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (schema, name) = text
            .split_once('.')
            .map_or((None, text), |(schema, name)| (Some(schema), name));
        if schema
            .into_iter()
            .chain([name])
            .any(|part| part.is_empty() || part.contains(['.', '"']))
        {
            return Err("write it as NAME or SCHEMA.NAME, in its exact case and without quotes");
        }
        Ok(Self {
            schema: schema.map(str::to_owned),
            name: name.to_owned(),
        })
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema
            .iter()
            .try_for_each(|schema| write!(f, "\"{schema}\"."))?;
        write!(f, "\"{}\"", self.name)
    }
}

impl Table {
    pub fn ddl(&self, body: BodyType) -> String {
        let notify = Self {
            name: format!("{}_notify", self.name),
            ..self.clone()
        };
        let body = match body {
            BodyType::Text => "text",
            BodyType::Jsonb => "jsonb",
            BodyType::Bytea => "bytea",
        };
        format!(
            "\
CREATE TABLE {self} (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic        text NOT NULL CHECK (octet_length(topic) BETWEEN 1 AND {MAX_NAME_BYTES}),
    ordering_key text CHECK (octet_length(ordering_key) <= {MAX_NAME_BYTES}),
    headers      jsonb,
    body         {body},
    -- Part of the dedupe key, since other tables, and this one after a restore, have the same ids.
    uid          uuid NOT NULL DEFAULT gen_random_uuid(),
    -- The relay sets these on a row that is refused.
    attempts     integer NOT NULL DEFAULT 0,
    error        text,
    retry_at     timestamptz
) WITH (vacuum_truncate = false, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);

CREATE INDEX ON {self} (topic, ordering_key) WHERE retry_at IS NOT NULL;

CREATE OR REPLACE FUNCTION {notify}() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('{CHANNEL_PREFIX}' || TG_RELID, '');
    RETURN NULL;
END
$$;

CREATE TRIGGER notify_relay AFTER INSERT ON {self} FOR EACH STATEMENT EXECUTE FUNCTION {notify}();"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_quoted_or_refused() {
        for (typed, sql) in [
            ("outbox", r#""outbox""#),
            ("Shop.out box;", r#""Shop"."out box;""#),
        ] {
            assert_eq!(typed.parse::<Table>().unwrap().to_string(), sql);
        }
        for wrong in ["", ".a", "a.", "a.b.c", r#"a"b"#] {
            assert!(wrong.parse::<Table>().is_err(), "{wrong}");
        }
    }
}
