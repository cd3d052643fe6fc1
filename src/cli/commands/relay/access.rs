//! Checks in PostgreSQL's catalog that the relay's statements reach every row of the table.
//!
//! A missing privilege makes a statement fail. Row-level security, triggers and rules make it skip
//! rows and succeed.

use postgres::{Client, Row, Statement};

use super::failure::{RelayError, RelayResult};
use super::pooler;
use super::table::Table;

/// The policies that apply to the current role, and whether each of their expressions is the
/// constant `true`. Role 0 is PUBLIC. A policy with no WITH CHECK uses its USING in that place.
const POLICIES: &str = "
    SELECT polname::text AS name, polcmd::text AS command, polpermissive AS is_permissive,
           pg_get_expr(polqual, polrelid) = 'true' AS using,
           pg_get_expr(coalesce(polwithcheck, polqual), polrelid) = 'true' AS with_check
    FROM pg_policy
    WHERE polrelid = $1
      AND EXISTS (SELECT FROM unnest(polroles) role
                  WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END)";

/// An expression that a row must pass for one of the relay's statements to work on it.
struct Requirement {
    statement: &'static str,
    /// The statement's code in `pg_policy.polcmd`.
    command: &'static str,
    /// A column of [`POLICIES`].
    expression: &'static str,
}

const REQUIREMENTS: [Requirement; 4] = [
    Requirement {
        statement: "SELECT",
        command: "r",
        expression: "using",
    },
    Requirement {
        statement: "DELETE",
        command: "d",
        expression: "using",
    },
    Requirement {
        statement: "UPDATE",
        command: "w",
        expression: "using",
    },
    Requirement {
        statement: "UPDATE",
        command: "w",
        expression: "with_check",
    },
];

#[derive(PartialEq)]
pub enum Deletes {
    Direct,
    /// A trigger, rule or view intercepts DELETE, so only a trial run shows whether it works.
    Intercepted,
}

pub struct Access {
    table: Table,
    oid: u32,
    backend_pid: i32,
    status: Statement,
}

impl Access {
    pub fn prepare(session: &mut Client, table: &Table) -> RelayResult<Self> {
        let sql = "SELECT oid, pg_backend_pid(), quote_literal($1::text) FROM pg_class WHERE oid = $1::text::regclass";
        let found = session.query_one(sql, &[&table.to_string()])?;
        let name: &str = found.try_get(2)?;
        // It has no parameter, so it is planned once. In tgtype, 8 is DELETE, 2 is BEFORE and 64 is
        // INSTEAD OF.
        let status = session.prepare(&format!(
            "SELECT oid, pg_backend_pid() AS pid, row_security_active(oid) AS has_row_security,
                    relkind = 'v'
                    OR EXISTS (SELECT FROM pg_trigger
                               WHERE tgrelid = class.oid AND tgtype & 8 <> 0 AND tgtype & 66 <> 0)
                    OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = class.oid AND ev_type = '4') AS is_intercepted
             FROM pg_class class WHERE oid = {name}::regclass"
        ))?;
        Ok(Self {
            table: table.clone(),
            oid: found.try_get(0)?,
            backend_pid: found.try_get(1)?,
            status,
        })
    }

    pub fn oid(&self) -> u32 {
        self.oid
    }

    /// All of this can change while the relay runs, so it is checked before each read.
    pub fn check(&self, session: &mut Client) -> RelayResult<Deletes> {
        let status = session.query_one(&self.status, &[])?;
        if status.try_get::<_, i32>("pid")? != self.backend_pid {
            return Err(pooler::shared_session());
        }
        if status.try_get::<_, u32>("oid")? != self.oid {
            return Err(RelayError::Replaced);
        }
        if status.try_get("has_row_security")? {
            let policies = session.query(POLICIES, &[&self.oid])?;
            for requirement in &REQUIREMENTS {
                self.check_policies(session, &policies, requirement)?;
            }
        }
        Ok(if status.try_get("is_intercepted")? {
            Deletes::Intercepted
        } else {
            Deletes::Direct
        })
    }

    /// A row must pass one permissive policy and every restrictive one. Only `true` is known to
    /// pass all rows.
    fn check_policies(
        &self,
        session: &mut Client,
        policies: &[Row],
        requirement: &Requirement,
    ) -> RelayResult<()> {
        let cause = format!(
            "row-level security may not let the relay {} every row",
            requirement.statement
        );
        let mut is_permitted = false;
        for policy in policies {
            if !["*", requirement.command].contains(&policy.try_get("command")?) {
                continue;
            }
            let passes_all: Option<bool> = policy.try_get(requirement.expression)?;
            if policy.try_get("is_permissive")? {
                is_permitted |= passes_all == Some(true);
            } else if passes_all == Some(false) {
                let name: &str = policy.try_get("name")?;
                let advice = format!(
                    "apply the restrictive policy {name:?} to other roles only, or use BYPASSRLS"
                );
                return Err(RelayError::Misconfigured(format!("{cause}; {advice}")));
            }
        }
        if is_permitted {
            return Ok(());
        }
        let role: String = session
            .query_one("SELECT quote_ident(current_user)", &[])?
            .try_get(0)?;
        let policy = format!(
            "CREATE POLICY tolva_relay ON {} TO {role} USING (true)",
            self.table
        );
        Err(RelayError::Misconfigured(format!(
            "{cause}; as the table's owner, run `{policy}`"
        )))
    }
}
