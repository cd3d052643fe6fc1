//! Guesses what a mistyped name was meant to be.

/// Names are short. Anything longer is not a typo, and is not worth comparing.
const LONGEST_TYPO_BYTES: usize = 512;

/// A guess that is less alike than this would mislead.
const MIN_LIKENESS: f64 = 0.6;

/// The first of the candidates that are most like `typed`, if any is near enough to have been meant.
/// Case, `_` and `-` count for nothing.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| name.replace(['_', '-'], "").to_lowercase();
    let typed = plain(&typed[..typed.floor_char_boundary(LONGEST_TYPO_BYTES)]);
    let likeness = |candidate: &str| {
        let candidate = plain(candidate);
        // A part of a name, as `key` is of `orderingKey`, is a better clue than a few letters in
        // common.
        let is_part = typed.len() > 2 && candidate.contains(&typed);
        strsim::normalized_damerau_levenshtein(&typed, &candidate).max(if is_part {
            0.7
        } else {
            0.0
        })
    };
    let scored = candidates
        .into_iter()
        .map(|candidate| (likeness(candidate), candidate));
    scored
        .reduce(|best, next| if next.0 > best.0 { next } else { best })
        .filter(|(likeness, _)| *likeness >= MIN_LIKENESS)
        .map(|(_, candidate)| candidate)
}

/// Says that `typed` is not among `known`, and which of them is nearest.
pub fn unknown(what: &str, typed: &str, known: &[&str]) -> String {
    match nearest(typed, known.iter().copied()) {
        Some(guess) => format!(
            "unknown {what} \"{typed:.80}\"; did you mean {guess:?}? Known: {}",
            known.join(", ")
        ),
        None if known.is_empty() => {
            format!("unknown {what} \"{typed:.80}\"; none is accepted here")
        }
        None => format!(
            "unknown {what} \"{typed:.80}\". Known: {}",
            known.join(", ")
        ),
    }
}

/// Rewrites serde's complaint about an unknown field or variant so that it suggests the nearest.
/// serde gives the names that it expected in no other form than this text.
pub fn suggest(complaint: &str) -> Option<String> {
    let (what, rest) = [("field", "unknown field `"), ("value", "unknown variant `")]
        .into_iter()
        .find_map(|(what, opening)| Some((what, complaint.strip_prefix(opening)?)))?;
    let (typed, expected) = rest
        .rsplit_once("`, expected ")
        .or_else(|| rest.rsplit_once("`, there are no "))?;
    Some(unknown(
        what,
        typed,
        &Vec::from_iter(expected.split('`').skip(1).step_by(2)),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typos_other_cases_and_parts_of_a_name_all_find_it() {
        let fields = [
            "body",
            "bodyBase64",
            "orderingKey",
            "dedupeKey",
            "delayMs",
            "ttlMs",
        ];
        for (typed, meant) in [
            ("boyd", "body"),
            ("ordering_key", "orderingKey"),
            ("key", "orderingKey"),
            ("delay", "delayMs"),
            ("base64", "bodyBase64"),
            ("TTL", "ttlMs"),
        ] {
            assert_eq!(nearest(typed, fields), Some(meant));
        }
        for unrelated in ["colour", "id", "retryMs", "queue"] {
            assert_eq!(nearest(unrelated, fields), None);
        }
    }
}
