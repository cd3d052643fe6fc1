//! Bounds the work that the validator can do between two accesses to the body, which are what the
//! meter charges for. The bounds are computed when a schema is compiled.

use std::collections::BTreeSet;

use super::graph::{Graph, Id, Node};
use super::keywords;
use crate::schema::fault::{CheckResult, SchemaFault};

const MAX_IN_PLACE: usize = 2000;
const MAX_IN_PLACE_DEPTH: usize = 32;
const MAX_PATTERNS: usize = 256;
/// A subschema that never looks at the value costs a fraction of a step.
const SUBSCHEMAS_PER_STEP: usize = 16;
/// `multipleOf` may be worked out in big fractions.
const DIVISION_STEPS: usize = 50;

#[derive(Default)]
pub struct Rates {
    /// The steps for going into an item or a property.
    pub part_steps: usize,
    pub number_steps: usize,
    /// The states that the largest pattern may be in at each byte of a string.
    pub string_states: usize,
    /// The same for a property's name, which is tried against all of a subschema's patterns.
    pub name_states: usize,
    pub patterns: usize,
}

impl Rates {
    pub fn of(Graph { nodes, .. }: &Graph) -> CheckResult<Self> {
        let mut expansions = vec![None; nodes.len()];
        let mut widest = 0;
        for id in 0..nodes.len() {
            widest = widest.max(expansion(nodes, id, 0, &mut expansions)?.subschemas);
        }
        let of_strings = || {
            nodes
                .iter()
                .filter_map(|node| node.value("pattern")?.as_str())
        };
        let of_names = || {
            nodes
                .iter()
                .map(|node| node.named("patternProperties").keys().map(String::as_str))
        };
        let patterns = BTreeSet::from_iter(of_strings().chain(of_names().flatten())).len();
        if patterns > MAX_PATTERNS {
            return Err(SchemaFault::over_limit(format_args!(
                "it has {patterns} patterns; the limit is {MAX_PATTERNS}"
            )));
        }
        Ok(Self {
            part_steps: 1 + widest / SUBSCHEMAS_PER_STEP,
            number_steps: if nodes.iter().any(|node| node.has("multipleOf")) {
                DIVISION_STEPS
            } else {
                1
            },
            string_states: of_strings().map(states).max().unwrap_or(0),
            name_states: of_names()
                .map(|all| all.map(states).fold(0, usize::saturating_add))
                .max()
                .unwrap_or(0),
            patterns,
        })
    }
}

/// What a subschema applies to one value, with each reference written out.
#[derive(Clone, Copy)]
struct Expansion {
    subschemas: usize,
    depth: usize,
}

fn expansion(
    nodes: &[Node],
    id: Id,
    above: usize,
    known: &mut [Option<Expansion>],
) -> CheckResult<Expansion> {
    if above + known[id].map_or(1, |expansion| expansion.depth) > MAX_IN_PLACE_DEPTH {
        return Err(SchemaFault::over_limit(format_args!(
            "its references form a cycle on one value, or are nested deeper than the limit of \
             {MAX_IN_PLACE_DEPTH}"
        )));
    }
    if let Some(expansion) = known[id] {
        return Ok(expansion);
    }
    let mut sum = Expansion {
        subschemas: 1,
        depth: 1,
    };
    let in_place = nodes[id]
        .0
        .iter()
        .filter(|(keyword, _)| keywords::is_in_place(keyword));
    for inner in in_place.flat_map(|(_, argument)| argument.subschemas()) {
        let inner = expansion(nodes, inner, above + 1, known)?;
        sum = Expansion {
            subschemas: sum.subschemas + inner.subschemas,
            depth: sum.depth.max(inner.depth + 1),
        };
    }
    if sum.subschemas > MAX_IN_PLACE {
        return Err(SchemaFault::over_limit(format_args!(
            "it applies more than the limit of {MAX_IN_PLACE} subschemas to one value"
        )));
    }
    Ok(*known[id].insert(sum))
}

/// A pattern's characters and classes, with each counted repeat written out.
fn states(pattern: &str) -> usize {
    let mut rest = pattern.chars();
    let mut outer_sums = Vec::new();
    // The last atom is kept out of the sum, since a repeat may follow it.
    let mut sum = 0_usize;
    let mut last = 0_usize;
    while let Some(character) = rest.next() {
        let total = sum.saturating_add(last);
        (sum, last) = match character {
            '(' => {
                outer_sums.push(total);
                (0, 0)
            }
            ')' => (outer_sums.pop().unwrap_or(0), total),
            '{' => {
                let counts =
                    String::from_iter(rest.by_ref().take_while(|character| *character != '}'));
                let most = counts
                    .split(',')
                    .filter_map(|count| count.trim().parse().ok())
                    .fold(1, usize::max);
                (sum, last.saturating_mul(most))
            }
            '*' | '+' | '?' => (sum, last),
            '\\' => {
                rest.next();
                (total, 1)
            }
            '[' => {
                while let Some(member) = rest.next().filter(|member| *member != ']') {
                    if member == '\\' {
                        rest.next();
                    }
                }
                (total, 1)
            }
            _ => (total, 1),
        };
    }
    outer_sums
        .into_iter()
        .fold(sum.saturating_add(last), usize::saturating_add)
}

#[cfg(test)]
mod tests {
    #[test]
    fn counted_repeats_are_written_out() {
        let cases = [
            ("abc", 3),
            ("[a-z\\]]+", 1),
            ("\\d{3}-\\d{2,4}", 8),
            ("x(a{10}b){5,}", 56),
            ("\\p{L}?\\(", 2),
        ];
        for (pattern, states) in cases {
            assert_eq!(super::states(pattern), states, "{pattern}");
        }
    }
}
