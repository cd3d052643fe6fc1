//! The tokens of a `.proto` file, as far as it takes to tell code from comments and strings.

use std::ops::Range;

use logos::Logos;

#[derive(Logos, Clone, Copy, PartialEq)]
#[logos(skip r"[ \t\r\n\x0b\x0c]+")]
pub enum Kind {
    /// A keyword, an identifier, or a part of a number.
    #[regex("[A-Za-z0-9_]+")]
    Word,
    #[regex(r#""([^"\\\n]|\\.)*""#)]
    #[regex(r"'([^'\\\n]|\\.)*'")]
    String,
    #[regex(r"(//|#)[^\r\n]*", allow_greedy = true)]
    #[token("/*", block_comment)]
    Comment,
    #[regex(r#"[^ \t\r\n\x0b\x0cA-Za-z0-9_"'#]"#)]
    Symbol,
}

pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub span: Range<usize>,
}

fn block_comment(lexer: &mut logos::Lexer<'_, Kind>) -> bool {
    let rest = lexer.remainder();
    let end = rest.find("*/");
    lexer.bump(end.map_or(rest.len(), |end| end + 2));
    end.is_some()
}

/// Leaves out comments. What is malformed counts as a symbol, and the parser reports it.
pub fn of(text: &str) -> impl Iterator<Item = Token<'_>> {
    let token = |(kind, span): (Result<Kind, ()>, Range<usize>)| Token {
        kind: kind.unwrap_or(Kind::Symbol),
        text: &text[span.clone()],
        span,
    };
    let tokens = Kind::lexer(text).spanned().map(token);
    tokens.filter(|token| token.kind != Kind::Comment)
}

/// Each token stays on its line, so that an error gives the line that the user has.
pub fn without_comments(text: &str) -> String {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut kept = String::new();
    let mut end = 0;
    for token in of(&text) {
        let gap = &text[end..token.span.start];
        match gap.matches('\n').count() {
            0 if gap.is_empty() => {}
            0 => kept.push(' '),
            lines => kept.push_str(&"\n".repeat(lines)),
        }
        kept.push_str(token.text);
        end = token.span.end;
    }
    kept
}
