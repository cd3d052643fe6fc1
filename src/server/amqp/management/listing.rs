//! Builds a list as its query asks: `columns`, `sort`, `sort_reverse`, and a `page` of `page_size` items
//! whose names have `name`, as text or with `use_regex`.
//!
//! Invariant: each item is encoded and charged to the request as it is added.

use std::cmp::Ordering;

use serde_json::{Value, json};

use super::reply::{ApiError, ApiResult, Reply};
use super::request::ApiRequest;
use crate::model::regex::Regex;
use crate::server::memory::{Charge, Pool};
use crate::server::web::Query;
use crate::shard::yield_if_due;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
/// Memory is asked for in steps of this size.
const CHARGE_STEP_BYTES: usize = 16 << 10;

pub struct Listing<'a> {
    request: &'a ApiRequest<'a>,
    page: Option<Page>,
    filter: NameFilter,
    total: usize,
    /// How many have passed the filter.
    filtered: usize,
    /// Each with the value that it is sorted by.
    items: Vec<(Value, Box<str>)>,
    bytes: usize,
    charge: Charge,
}

#[derive(Clone, Copy)]
struct Page {
    number: usize,
    size: usize,
}

enum NameFilter {
    None,
    /// In lower case.
    Text(String),
    Regex(Regex),
}

impl Page {
    fn of(query: &Query) -> ApiResult<Option<Self>> {
        let Some(number) = query.get("page") else {
            return Ok(None);
        };
        let size = query
            .get("page_size")
            .map_or(Ok(DEFAULT_PAGE_SIZE), str::parse);
        match (number.parse::<u32>(), size) {
            (Ok(number @ 1..), Ok(size @ 1..=MAX_PAGE_SIZE)) => Ok(Some(Self {
                number: number as usize,
                size,
            })),
            _ => Err(ApiError::bad_request(format!(
                "page must be a number of at least 1, and page_size must be from 1 to \
                 {MAX_PAGE_SIZE}"
            ))),
        }
    }

    fn range(self) -> std::ops::Range<usize> {
        (self.number - 1) * self.size..self.number * self.size
    }
}

impl<'a> Listing<'a> {
    pub fn new(request: &'a ApiRequest<'a>) -> ApiResult<Self> {
        let query = &request.query;
        let page = Page::of(query)?;
        let filter = match query.get("name").filter(|_| page.is_some()) {
            None => NameFilter::None,
            Some(text) if query.is_set("use_regex") => {
                NameFilter::Regex(Regex::new(&format!("(?i){text}"))?)
            }
            Some(text) => NameFilter::Text(text.to_lowercase()),
        };
        Ok(Self {
            request,
            page,
            filter,
            total: 0,
            filtered: 0,
            items: Vec::new(),
            bytes: 0,
            charge: request.supervisor.account.charge(Pool::Work),
        })
    }

    /// Whether items stay in the order in which they come, so that those off the page need not be
    /// made.
    fn keeps_order(&self) -> bool {
        let query = &self.request.query;
        query.get("sort").is_none() && !query.is_set("sort_reverse")
    }

    /// Counts an item, and returns whether it must be [added](Self::add).
    pub fn wants(&mut self, name: &str) -> bool {
        self.total += 1;
        let passes = match &self.filter {
            NameFilter::None => true,
            NameFilter::Text(text) => name.to_lowercase().contains(text),
            NameFilter::Regex(regex) => regex.matches(name),
        };
        self.filtered += usize::from(passes);
        let page = self.page.filter(|_| self.keeps_order());
        passes && page.is_none_or(|page| page.range().contains(&(self.filtered - 1)))
    }

    pub async fn add(&mut self, item: Value) -> ApiResult<()> {
        let query = &self.request.query;
        let key = query
            .get("sort")
            .and_then(|path| field(&item, path))
            .cloned();
        let text = with_columns(query, item).to_string().into_boxed_str();
        // It is there twice while the reply is put together.
        self.bytes += 2 * text.len() + size_of::<(Value, Box<str>)>();
        if self.bytes > self.charge.bytes() {
            let more = self.bytes - self.charge.bytes() + CHARGE_STEP_BYTES;
            let grown = self.charge.grow(self.request.context(), more).await;
            grown.map_err(|error| {
                crate::Error::new(
                    error.kind(),
                    format!("{error}; request one page at a time, or fewer columns"),
                )
            })?;
        }
        self.items.push((key.unwrap_or_default(), text));
        yield_if_due().await;
        Ok(())
    }

    /// For an item that costs little to make.
    pub async fn offer(&mut self, item: Value) -> ApiResult<()> {
        if self.wants(item["name"].as_str().unwrap_or_default()) {
            self.add(item).await?;
        }
        yield_if_due().await;
        Ok(())
    }

    /// The items as a JSON list.
    pub fn into_list(self) -> String {
        let items = Vec::from_iter(self.items.iter().map(|(_, text)| &**text));
        format!("[{}]", items.join(","))
    }

    pub fn finish(mut self) -> ApiResult<Reply> {
        if !self.keeps_order() {
            self.items
                .sort_by(|(one, _), (other, _)| compare(one, other));
            if self.request.query.is_set("sort_reverse") {
                self.items.reverse();
            }
            if let Some(page) = self.page {
                self.items.truncate(page.range().end);
                self.items.drain(..page.range().start.min(self.items.len()));
            }
        }
        let Some(page) = self.page else {
            return Ok(Reply::Encoded(self.into_list().into()));
        };
        let page_count = self.filtered.div_ceil(page.size);
        if page.number > page_count.max(1) {
            return Err(ApiError::bad_request(format!(
                "there is no page {}; the number of pages is {page_count}",
                page.number
            )));
        }
        let mut counts = json!({
            "filtered_count": self.filtered,
            "item_count": self.items.len(),
            "page": page.number,
            "page_count": page_count,
            "page_size": page.size,
            "total_count": self.total,
        })
        .to_string();
        counts.pop();
        Ok(Reply::Encoded(
            format!("{counts},\"items\":{}}}", self.into_list()).into(),
        ))
    }
}

/// The reply for one item.
pub fn one(request: &ApiRequest<'_>, item: Value) -> Reply {
    Reply::Json(with_columns(&request.query, item))
}

/// Adds the fields of the object `more` to the object `item`.
pub fn joined(mut item: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut item, more) {
        fields.extend(more);
    }
    item
}

/// `path` has dots between the names of nested fields.
fn field<'a>(item: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.')
        .try_fold(item, |value, name| value.get(name))
}

fn with_columns(query: &Query, item: Value) -> Value {
    /// More than any item has.
    const MAX_COLUMNS: usize = 128;
    let Some(columns) = query.get("columns") else {
        return item;
    };
    let mut shown = json!({});
    for path in columns.split(',').take(MAX_COLUMNS) {
        if let Some(value) = field(&item, path) {
            *path
                .split('.')
                .fold(&mut shown, |place, name| &mut place[name]) = value.clone();
        }
    }
    shown
}

fn compare(one: &Value, other: &Value) -> Ordering {
    let number = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from));
    let by_number = number(one).partial_cmp(&number(other));
    by_number
        .unwrap_or(Ordering::Equal)
        .then_with(|| one.as_str().cmp(&other.as_str()))
}
