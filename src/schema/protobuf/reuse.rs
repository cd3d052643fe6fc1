//! Finds a field number or enum number that a new version brings back into use.
//!
//! Between two versions alone, a reused number looks like a new or renamed field. So this walks
//! three: the new one, an earlier one, and the newest one so far. Only numbers that the newest
//! lacks are examined.

use std::collections::HashSet;

use super::{Enum, Field, Id, Message};
use crate::schema::budget::StepBudget;
use crate::schema::fault::{CheckResult, SchemaFault};

/// Each of `roots` is one message, as the three versions have it.
pub fn check(
    new: &[Message],
    earlier: &[Message],
    newest: &[Message],
    roots: &[(Id, Id, Option<Id>)],
) -> CheckResult {
    let mut reuse = Reuse {
        new,
        earlier,
        newest,
        budget: &StepBudget::new(),
        seen: HashSet::new(),
    };
    roots.iter().try_for_each(|&(own, in_earlier, in_newest)| {
        let compared = reuse.message(own, in_earlier, in_newest);
        compared.map_err(|fault| new[own].locate(fault, roots.len()))
    })
}

struct Reuse<'a> {
    new: &'a [Message],
    earlier: &'a [Message],
    newest: &'a [Message],
    budget: &'a StepBudget,
    seen: HashSet<(Id, Id, Option<Id>)>,
}

impl Reuse<'_> {
    fn message(&mut self, new: Id, earlier: Id, newest: Option<Id>) -> CheckResult {
        if !self.seen.insert((new, earlier, newest)) {
            return Ok(());
        }
        let new = &self.new[new];
        let earlier = &self.earlier[earlier];
        let newest = newest.map(|id| &self.newest[id]);
        self.budget.spend(new.steps())?;
        for (&number, field) in new.members() {
            let in_earlier = earlier.member(number);
            let in_newest = newest.and_then(|message| message.member(number));
            if in_newest.is_none() {
                self.budget.spend(earlier.reserved.len())?;
                if earlier.reserved.iter().any(|range| range.contains(&number)) {
                    return Err(reused(format!("that version reserves the number {number}"))
                        .at(&field.name));
                }
                if let Some(Field { name, .. }) =
                    in_earlier.filter(|removed| removed.name != field.name)
                {
                    return Err(reused(format!(
                        "that version uses the number {number} for {name}"
                    ))
                    .at(&field.name));
                }
            }
            if let Some(in_earlier) = in_earlier {
                self.field(field, in_earlier, in_newest)
                    .map_err(|fault| fault.at(&field.name))?;
            }
        }
        Ok(())
    }

    fn field(&mut self, new: &Field, earlier: &Field, newest: Option<&Field>) -> CheckResult {
        if let (Some(new), Some(earlier)) = (new.kind.as_message(), earlier.kind.as_message()) {
            let newest = newest.and_then(|field| field.kind.as_message());
            return self.budget.nested(|| self.message(new, earlier, newest));
        }
        match (new.kind.as_enum(), earlier.kind.as_enum()) {
            (Some(new), Some(earlier)) => {
                self.values(new, earlier, newest.and_then(|field| field.kind.as_enum()))
            }
            _ => Ok(()),
        }
    }

    fn values(&self, new: &Enum, earlier: &Enum, newest: Option<&Enum>) -> CheckResult {
        self.budget.spend(new.by_name.len())?;
        let is_introduced = |number| newest.is_none_or(|newest| !newest.numbers.contains(number));
        for (name, number) in new
            .by_name
            .iter()
            .filter(|(_, number)| is_introduced(*number))
        {
            self.budget.spend(earlier.reserved.len())?;
            if earlier.reserved.iter().any(|range| range.contains(number)) {
                return Err(reused(format!(
                    "{name} has the number {number}, which that version reserves"
                )));
            }
            if earlier.numbers.contains(number) && earlier.by_name.get(name) != Some(number) {
                return Err(reused(format!(
                    "{name} has the number {number}, which that version uses for another value"
                )));
            }
        }
        Ok(())
    }
}

fn reused(reason: String) -> SchemaFault {
    SchemaFault::new(reason).advise("choose a number that has never been used")
}
