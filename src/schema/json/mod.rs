//! JSON Schema. The library validates, but it has no limits of its own, so it sees a body only
//! through a meter.

mod automaton;
mod bundle;
mod case;
mod cost;
mod document;
mod graph;
mod inclusion;
mod index;
mod keywords;
mod link;
mod look_around;
mod meta;
mod meter;
mod sameness;

pub use document::parse;
use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, PatternOptions, ValidationError, Validator};
use serde_json::Value;

use self::bundle::Bundle;
use self::cost::Rates;
use self::graph::Graph;
use self::index::Index;
use self::link::Linked;
use self::look_around::LookArounds;
use self::meter::{Meter, Metered};
use super::budget::StepBudget;
use super::fault::{CheckResult, SchemaFault};
use super::file::{File, Missing};

/// What all of a schema's patterns may take once compiled, and again as each thread's cache.
const PATTERNS_BYTES: usize = 8 << 20;
/// Each of the library's errors holds a copy of its path, so a body with a longer one is refused
/// without asking where.
const MAX_EXPLAINED_PATH_BYTES: usize = 1024;

pub struct JsonSchema {
    validator: Validator<Metered>,
    graph: Graph,
    rates: Rates,
    /// See [`Linked::copied_values`].
    copied_values: usize,
}

impl JsonSchema {
    pub fn new(files: &[File<'_>]) -> CheckResult<Self> {
        let budget = StepBudget::new();
        let parsed = parse_all(files, &budget)?;
        let mut index = Index::new(&parsed, &budget)?;
        let linked = Linked::new(&mut index, &budget)?.complete()?;
        let graph = Graph::new(&linked.subschemas);
        let rates = Rates::of(&graph)?;
        meta::check(&index, &linked)?;
        let pattern_bytes = PATTERNS_BYTES / rates.patterns.max(4);
        let look_arounds = LookArounds::of(&graph, pattern_bytes)?;
        let bundle = Bundle::new(&linked.subschemas, &look_arounds)?;
        let options = jsonschema::options_for::<Metered>()
            .offline()
            .with_registry(&bundle.registry)
            .with_keyword(look_around::KEYWORD, move |_, argument, _| {
                Ok(look_arounds.keyword(argument))
            })
            // This engine never backtracks.
            .with_pattern_options(
                PatternOptions::regex()
                    .size_limit(pattern_bytes)
                    .dfa_size_limit(pattern_bytes),
            )
            // These two would compile or parse a part of the body without being metered.
            .with_format("regex", |_| true)
            .without_content_media_type_support("application/json");
        let validator = options
            .build(&bundle.root)
            .map_err(|error| match error.kind() {
                ValidationErrorKind::Format { format } if format == "regex" => bad_pattern(&error),
                // Its path is one in the bundle, which the user has never seen.
                _ => SchemaFault::new(error),
            })?;
        Ok(Self {
            validator,
            graph,
            rates,
            copied_values: linked.copied_values,
        })
    }

    /// The files that the references in `files` lead to, and that are not among them.
    pub fn missing(files: &[File<'_>]) -> CheckResult<Vec<Missing>> {
        let budget = StepBudget::new();
        let parsed = parse_all(files, &budget)?;
        let mut index = Index::new(&parsed, &budget)?;
        Linked::new(&mut index, &budget).map(Linked::into_missing)
    }

    pub fn id_of(file: File<'_>) -> Option<String> {
        let value = parse(file.text.as_bytes(), &StepBudget::new()).ok()?.value;
        let id = index::id_of(&value, Draft::Draft202012.detect(&value))?;
        Some(id.trim_end_matches('#').to_owned())
    }

    /// An estimate. A pattern with a Unicode class takes about what it is charged, and most less.
    pub fn memory_bytes(&self) -> usize {
        const SUBSCHEMA_BYTES: usize = 1280;
        const PATTERN_BYTES: usize = 128 << 10;
        const VALUE_BYTES: usize = 128;
        self.graph.nodes.len() * SUBSCHEMA_BYTES
            + self.copied_values * VALUE_BYTES
            + (self.rates.patterns * PATTERN_BYTES).min(PATTERNS_BYTES)
    }

    pub fn check(&self, body: &[u8]) -> CheckResult {
        let budget = StepBudget::new();
        let document = parse(body, &budget)?;
        let meter = Meter::new(budget, &self.rates);
        let is_valid = self.validator.is_valid(meter.on(&document.value));
        meter.check_within_limits()?;
        if is_valid {
            return Ok(());
        }
        let meter = Meter::new(StepBudget::new(), &self.rates);
        let can_explain = document.longest_path_bytes <= MAX_EXPLAINED_PATH_BYTES;
        let error = can_explain
            .then(|| self.validator.validate(meter.on(&document.value)).err())
            .flatten();
        Err(match error.filter(|_| meter.saw_first_error()) {
            Some(error) if meter.check_within_limits().is_ok() => explain(most_likely(&error)),
            Some(error) => explain(&error),
            None => SchemaFault::new(
                "the location of the error is not available, because the body is too large or its \
                 property names are too long",
            ),
        })
    }

    pub fn can_read(&self, writer: &Self) -> CheckResult {
        inclusion::check(&self.graph, &writer.graph)
    }
}

fn parse_all<'a>(
    files: &[File<'a>],
    budget: &StepBudget,
) -> CheckResult<Vec<(Option<&'a str>, Value)>> {
    let parse = |file: &File<'a>| match parse(file.text.as_bytes(), budget) {
        Ok(document) => Ok((file.name, document.value)),
        Err(fault) => Err(fault.in_file(file.name)),
    };
    files.iter().map(parse).collect()
}

fn bad_pattern(error: &ValidationError<'_>) -> SchemaFault {
    SchemaFault::new(format_args!("{:.200}", error.to_string())).advise(
        "a pattern must be valid ECMA-262, have no back-reference, and be small once compiled",
    )
}

/// Where no branch fits, the one that got furthest into the value is most likely the one that was
/// meant.
fn most_likely<'a>(error: &'a ValidationError<'a>) -> &'a ValidationError<'a> {
    let (ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context }) =
        error.kind()
    else {
        return error;
    };
    let progress = |error: &ValidationError<'_>| {
        let depth = error.instance_path().segments().count();
        match error.kind() {
            // A mismatched constant usually means that another branch was intended.
            ValidationErrorKind::Constant { .. } => (0, false),
            kind => (depth, !matches!(kind, ValidationErrorKind::Type { .. })),
        }
    };
    let weakest = |errors: &'a Vec<ValidationError<'static>>| {
        errors.iter().min_by_key(|error| progress(error))
    };
    let mut branches = Vec::from_iter(context.iter().filter_map(weakest));
    branches.sort_by_key(|error| progress(error));
    match branches[..] {
        [.., second, best] if progress(second) == progress(best) => error,
        [.., best] => most_likely(best),
        [] => error,
    }
}

fn explain(error: &ValidationError<'_>) -> SchemaFault {
    let fault = match error.kind() {
        ValidationErrorKind::Required { property } => {
            SchemaFault::new("this property is required").at(property.as_str().unwrap_or_default())
        }
        ValidationErrorKind::AdditionalProperties { unexpected }
        | ValidationErrorKind::UnevaluatedProperties { unexpected }
            if !unexpected.is_empty() =>
        {
            SchemaFault::new("the schema does not allow this property").at(&unexpected[0])
        }
        ValidationErrorKind::PropertyNames { error } => {
            SchemaFault::new(error.masked_with("a property's name"))
        }
        _ => SchemaFault::new(error.masked_with("it")),
    };
    with_path(fault, error)
}

fn with_path(fault: SchemaFault, error: &ValidationError<'_>) -> SchemaFault {
    let segments = error
        .instance_path()
        .as_str()
        .split('/')
        .skip(1)
        .collect::<Vec<_>>()
        .into_iter();
    segments.rfold(fault, |fault, segment| {
        fault.at(segment.replace("~1", "/").replace("~0", "~"))
    })
}
