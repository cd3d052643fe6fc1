//! The files of one schema, as each format's parser gets them.

use crate::model::schema::Schema;

#[derive(Clone, Copy)]
pub struct File<'a> {
    /// `None` for the schema itself.
    pub name: Option<&'a str>,
    pub text: &'a str,
}

/// A file that a schema refers to and does not come with, and how to recognise it.
#[derive(Debug, PartialEq)]
pub struct Missing {
    /// The name that it needs as a reference.
    pub name: String,
    /// The reference that needs it, or `None` for the schema itself.
    pub referrer: Option<String>,
    /// Where it is likely to be, as relative paths.
    pub paths: Vec<String>,
    /// A file that defines one of these is the right one, whatever its path.
    pub ids: Vec<String>,
}

impl<'a> File<'a> {
    pub fn new(name: Option<&'a str>, text: &'a str) -> Self {
        Self {
            name,
            text: text.trim_start_matches('\u{feff}'),
        }
    }

    /// The schema itself, and then its references. Those are sorted by name, so that the order in
    /// which they were given has no effect.
    pub fn all_of(schema: &'a Schema) -> Vec<Self> {
        let references = schema.references.iter();
        let mut files = vec![Self::new(None, &schema.text)];
        files.extend(references.map(|it| Self::new(Some(&it.name), &it.text)));
        files.sort_by_key(|file| file.name);
        files
    }
}
