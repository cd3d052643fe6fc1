//! JSON Schema. The library validates, but it has no limits of its own, so it sees a body only
//! through a meter.

mod case;
mod cost;
mod document;
mod graph;
mod inclusion;
mod meter;

pub use document::parse;
use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, PatternOptions, ValidationError, Validator};

use self::cost::Rates;
use self::graph::Graph;
use self::meter::{Meter, Metered};
use super::budget::StepBudget;
use super::fault::{CheckResult, SchemaFault};

/// What all of a schema's patterns may take once compiled, and again as each thread's cache.
const PATTERNS_BYTES: usize = 8 << 20;
/// Each of the library's errors holds a copy of its path, so a body with a longer one is refused
/// without asking where.
const MAX_EXPLAINED_PATH_BYTES: usize = 1024;

pub struct JsonSchema {
    validator: Validator<Metered>,
    graph: Graph,
    rates: Rates,
}

impl JsonSchema {
    pub fn new(text: &str) -> CheckResult<Self> {
        let source = parse(text.as_bytes(), &StepBudget::new())?.value;
        let draft = Draft::Draft202012.detect(&source);
        if draft == Draft::Unknown {
            return Err(SchemaFault::new(
                "its $schema is not draft 4, 6, 7, 2019-09 or 2020-12, and none is ever fetched",
            ));
        }
        let graph = Graph::new(&source, draft)?;
        let rates = Rates::of(&graph)?;
        let pattern_bytes = PATTERNS_BYTES / rates.patterns.max(4);
        let options = jsonschema::options_for::<Metered>()
            .offline()
            .with_draft(draft)
            // This engine never backtracks.
            .with_pattern_options(
                PatternOptions::regex()
                    .size_limit(pattern_bytes)
                    .dfa_size_limit(pattern_bytes),
            )
            // These two would compile or parse a part of the body without being metered.
            .with_format("regex", |_| true)
            .without_content_media_type_support("application/json");
        let validator = options.build(&source).map_err(|error| match error.kind() {
            ValidationErrorKind::Format { format } if format == "regex" => with_path(SchemaFault::new(&error), &error)
                .advise("a pattern may have no look-around or back-reference, and must be small once compiled"),
            _ => explain(most_likely(&error)),
        })?;
        Ok(Self {
            validator,
            graph,
            rates,
        })
    }

    /// An estimate. A pattern with a Unicode class takes about what it is charged, and most less.
    pub fn memory_bytes(&self) -> usize {
        const SUBSCHEMA_BYTES: usize = 1280;
        const PATTERN_BYTES: usize = 128 << 10;
        self.graph.nodes.len() * SUBSCHEMA_BYTES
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
            None => SchemaFault::new("it is too large or its names are too long to say where"),
        })
    }

    pub fn can_read(&self, writer: &Self) -> CheckResult {
        inclusion::check(&self.graph, &writer.graph)
    }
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
            SchemaFault::new("it is required").at(property.as_str().unwrap_or_default())
        }
        ValidationErrorKind::AdditionalProperties { unexpected }
        | ValidationErrorKind::UnevaluatedProperties { unexpected }
            if !unexpected.is_empty() =>
        {
            SchemaFault::new("the schema allows no such property").at(&unexpected[0])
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
