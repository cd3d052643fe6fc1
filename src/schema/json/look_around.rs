//! Takes patterns with look-around over from the library, by way of a keyword of our own.

use std::collections::HashMap;
use std::sync::Arc;

use jsonschema::{Keyword, ValidationError};
use serde_json::{Map, Value, json};

use super::automaton::{self, Automaton};
use super::graph::Graph;
use super::meter::{Metered, MeteredValue};
use crate::schema::fault::{CheckResult, SchemaFault};

/// Its argument has the `pattern`, whether it is `wanted` to match, and `ofName` if it is matched
/// against the name of the property that holds the value.
pub const KEYWORD: &str = "tolva:pattern";
const MAX_AUTOMATON_BYTES: usize = 128 << 10;

/// A schema's patterns that have look-around.
pub struct LookArounds(HashMap<String, Arc<Automaton>>);

impl LookArounds {
    /// Leaves out a pattern that does not parse. The library then reports it.
    pub fn of(graph: &Graph, pattern_bytes: usize) -> CheckResult<Self> {
        let of_strings = graph
            .nodes
            .iter()
            .filter_map(|it| it.value("pattern")?.as_str());
        let of_names = graph
            .nodes
            .iter()
            .flat_map(|it| it.named("patternProperties").keys());
        let mut automata = HashMap::new();
        for pattern in of_strings.chain(of_names.clone().map(String::as_str)) {
            if !automata.contains_key(pattern)
                && let Some(parsed) = automaton::parse(pattern)
            {
                let automaton = Automaton::new(&parsed, pattern_bytes.min(MAX_AUTOMATON_BYTES));
                let too_large = || {
                    SchemaFault::over_limit(format_args!(
                        "the pattern \"{pattern:.200}\" is too large once compiled; use smaller \
                         repetition counts"
                    ))
                };
                automata.insert(
                    pattern.to_owned(),
                    Arc::new(automaton.ok_or_else(too_large)?),
                );
            }
        }
        // What stands in for such a pattern makes every property count as evaluated.
        if graph.nodes.iter().any(|it| it.has("unevaluatedProperties"))
            && let Some(pattern) = of_names.into_iter().find(|it| automata.contains_key(*it))
        {
            return Err(SchemaFault::new(format_args!(
                "it has both unevaluatedProperties and look-around in patternProperties (\"{pattern:.200}\"), which is not supported"
            )));
        }
        Ok(Self(automata))
    }

    /// Removes these patterns from a subschema. Returns the subschemas to apply in their place.
    pub fn take_over(&self, subschema: &mut Map<String, Value>) -> Vec<Value> {
        let mut instead = Vec::new();
        if subschema
            .get("pattern")
            .and_then(Value::as_str)
            .is_some_and(|it| self.0.contains_key(it))
        {
            instead
                .push(json!({KEYWORD: {"pattern": subschema.remove("pattern"), "wanted": true}}));
        }
        let Some(Value::Object(by_pattern)) = subschema.get_mut("patternProperties") else {
            return instead;
        };
        let test = |pattern: &str, wanted| json!({KEYWORD: {"pattern": pattern, "wanted": wanted, "ofName": true}});
        let mut not_additional = Vec::new();
        by_pattern.retain(|pattern, inner| {
            let is_ours = self.0.contains_key(pattern);
            if is_ours {
                instead.push(
                    json!({"additionalProperties": {"anyOf": [test(pattern, false), inner]}}),
                );
                not_additional.push(test(pattern, true));
            }
            !is_ours
        });
        if let Some(rest) = subschema
            .get_mut("additionalProperties")
            .filter(|_| !not_additional.is_empty())
        {
            not_additional.push(rest.take());
            *rest = json!({"anyOf": not_additional});
        }
        instead
    }

    pub fn keyword(&self, argument: &Value) -> Box<dyn for<'a> Keyword<'a, Metered>> {
        let pattern = argument["pattern"]
            .as_str()
            .expect("take_over has written it");
        Box::new(Test {
            automaton: self.0[pattern].clone(),
            shown: format!("{pattern:.200}"),
            wanted: argument["wanted"] == true,
            is_of_name: argument["ofName"] == true,
        })
    }
}

struct Test {
    automaton: Arc<Automaton>,
    shown: String,
    wanted: bool,
    is_of_name: bool,
}

impl<'a> Keyword<'a, Metered> for Test {
    fn validate(&self, value: MeteredValue<'a>) -> Result<(), ValidationError<'a>> {
        if self.is_valid(value) {
            return Ok(());
        }
        let subject = if self.is_of_name { "its name" } else { "it" };
        let verb = if self.wanted {
            "does not match"
        } else {
            "matches"
        };
        Err(ValidationError::custom(format!(
            "{subject} {verb} \"{}\"",
            self.shown
        )))
    }

    fn is_valid(&self, value: MeteredValue<'a>) -> bool {
        let steps = self.automaton.steps();
        let text = if self.is_of_name {
            value.name_at(steps)
        } else {
            value.text_at(steps)
        };
        text.is_none_or(|text| self.automaton.is_match(text) == self.wanted)
    }
}
