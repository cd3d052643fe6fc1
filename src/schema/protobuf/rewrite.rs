//! Rewrites what the parser does not know: a file in an edition becomes `proto2`, and extension
//! ranges lose their options. Lines keep their numbers.
//!
//! Only the grammar is handled here. Features stay behind as options, for [`super::features`].

use std::ops::Range;

use super::tokens::{self, Kind, Token};
use crate::schema::fault::{CheckResult, SchemaFault};

/// They have the same defaults for every feature that bears on the encoding.
const EDITIONS: &[&str] = &["2023", "2024", "2026"];

#[derive(Clone, Copy, PartialEq)]
enum Block {
    File,
    /// A message or an `extend`, where `proto2` demands a label on each field.
    Labelled,
    Other,
}

pub struct Rewritten {
    pub text: String,
    pub is_edition: bool,
}

pub fn for_parser(text: &str) -> CheckResult<Rewritten> {
    let tokens = Vec::from_iter(tokens::of(text));
    let is_edition = tokens.first().is_some_and(|it| it.text == "edition");
    let mut rewriter = Rewriter {
        text,
        is_edition,
        copied: 0,
        output: String::new(),
    };
    let mut rest = &tokens[..];
    if is_edition {
        rewriter.edition(take_statement(&mut rest))?;
    }
    let mut blocks = Vec::new();
    while !rest.is_empty() {
        let statement = take_statement(&mut rest);
        let block = blocks.last().copied().unwrap_or(Block::File);
        let opened = rewriter.statement(statement, block)?;
        match statement.last().map(|it| it.text) {
            Some("{") => blocks.push(opened),
            Some("}") => drop(blocks.pop()),
            _ => {}
        }
    }
    rewriter.replace(text.len()..text.len(), "");
    Ok(Rewritten {
        text: rewriter.output,
        is_edition,
    })
}

/// Takes the tokens up to a semicolon or a block's brace. A brace that follows an `=` opens the
/// value of an option.
fn take_statement<'a, 'b>(rest: &mut &'a [Token<'b>]) -> &'a [Token<'b>] {
    let mut previous = "";
    let mut depth = 0_usize;
    let is_end = |token: &Token<'b>| {
        let is_value = std::mem::replace(&mut previous, token.text) == "=";
        match token.text {
            "{" if is_value || depth > 0 => depth += 1,
            "}" if depth > 0 => depth -= 1,
            "{" | "}" | ";" => return depth == 0,
            _ => {}
        }
        false
    };
    let length = rest.iter().position(is_end).map_or(rest.len(), |at| at + 1);
    rest.split_off(..length).expect("it is in range")
}

struct Rewriter<'a> {
    text: &'a str,
    is_edition: bool,
    /// How much of the text the output stands for.
    copied: usize,
    output: String,
}

impl Rewriter<'_> {
    fn replace(&mut self, span: Range<usize>, with: &str) {
        self.output.push_str(&self.text[self.copied..span.start]);
        self.output.push_str(with);
        self.copied = span.end;
    }

    fn remove(&mut self, tokens: &[Token<'_>]) {
        tokens
            .iter()
            .for_each(|it| self.replace(it.span.clone(), ""));
    }

    fn edition(&mut self, statement: &[Token<'_>]) -> CheckResult {
        let strings = Vec::from_iter(statement.iter().filter(|it| it.kind == Kind::String));
        let edition = String::from_iter(strings.iter().map(|it| &it.text[1..it.text.len() - 1]));
        if !EDITIONS.contains(&&*edition) {
            return Err(SchemaFault::new(format_args!(
                "its edition, \"{edition:.40}\", is not one of \"{}\"",
                EDITIONS.join("\", \"")
            )));
        }
        self.replace(statement[0].span.clone(), "syntax");
        for (index, string) in strings.into_iter().enumerate() {
            self.replace(
                string.span.clone(),
                if index == 0 { "'proto2'" } else { "" },
            );
        }
        Ok(())
    }

    /// Returns the kind of block that the statement opens, if it opens one.
    fn statement(&mut self, statement: &[Token<'_>], block: Block) -> CheckResult<Block> {
        let word = |index: usize| statement.get(index).map_or("", |it| it.text);
        let opens_block = word(statement.len() - 1) == "{";
        match (word(0), word(1)) {
            ("extensions", first) if first.starts_with(char::is_numeric) => {
                let options = statement.iter().position(|it| it.text == "[");
                self.remove(options.map_or(&[], |start| &statement[start..statement.len() - 1]));
            }
            _ if !self.is_edition => {}
            ("export" | "local", "message" | "enum") if opens_block => {
                self.remove(&statement[..1]);
                return self.statement(&statement[1..], block);
            }
            ("message" | "extend", _) if opens_block => return Ok(Block::Labelled),
            _ if opens_block => {}
            // Such an import can supply only options.
            ("import", "option") if block == Block::File => self.remove(statement),
            ("reserved", second) if !second.starts_with(char::is_numeric) && second != "-" => {
                for name in statement[1..].iter().filter(|it| it.kind == Kind::Word) {
                    self.replace(name.span.clone(), &format!("'{}'", name.text));
                }
            }
            _ if block != Block::Labelled => {}
            (label @ ("optional" | "required"), _) => {
                let line = 1 + self.text[..statement[0].span.start].matches('\n').count();
                return Err(SchemaFault::new(format_args!(
                    "line {line} has the label \"{label}\"; in an edition, use features.field_presence"
                )));
            }
            ("option" | "reserved" | "repeated" | ";" | "}", _) | ("map", "<") => {}
            _ => {
                let start = statement[0].span.start;
                self.replace(start..start, "optional ");
            }
        }
        Ok(Block::Other)
    }
}
