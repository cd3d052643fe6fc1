//! Matches a pattern that has look-ahead or look-behind, in linear time.
//!
//! The engines that know look-around backtrack, so their work cannot be charged in advance. Here
//! each look-around is a Thompson NFA of its own. One pass over the string marks every position
//! where it holds, backward for a look-ahead and forward for a look-behind. The automaton around it
//! then reads those marks, as it would test for `^` or `\b`.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look};

/// How each kind opens, and what the name of the group that stands for it starts with.
const OPENERS: [(&str, &str); 4] = [
    ("(?=", "_ahead_is"),
    ("(?!", "_ahead_not"),
    ("(?<=", "_behind_is"),
    ("(?<!", "_behind_not"),
];
const STATES_PER_STEP: usize = 4;

/// A place in [`Automaton::states`].
type StateId = usize;
const MATCH: StateId = 0;

pub struct Automaton {
    states: Vec<State>,
    /// A pass comes after those that it reads. The pattern as a whole is the last.
    passes: Vec<Pass>,
    /// What more it may take while it is built.
    bytes_left: usize,
}

struct Pass {
    start: StateId,
    is_backward: bool,
}

enum State {
    Match,
    Character(ClassUnicode, StateId),
    Either(StateId, StateId),
    Boundary(Look, StateId),
    Marked {
        pass: usize,
        wanted: bool,
        next: StateId,
    },
}

/// The parser knows no look-around, so each is handed to it as a group with a telling name. `None`
/// if there is none.
pub fn parse(pattern: &str) -> Option<Hir> {
    if !OPENERS.iter().any(|(opener, _)| pattern.contains(opener)) {
        return None;
    }
    let translated = jsonschema_regex::to_rust_regex(pattern).ok()?;
    let mut rest = &*translated;
    let mut marked = String::new();
    let mut count = 0;
    let mut class_depth = 0_usize;
    while let Some(character) = rest.chars().next() {
        let opener = OPENERS.iter().find(|(opener, _)| rest.starts_with(opener));
        if let Some((opener, name)) = opener.filter(|_| class_depth == 0) {
            count += 1;
            marked.push_str(&format!("(?P<{name}{count}>"));
            rest = &rest[opener.len()..];
            continue;
        }
        match character {
            '[' => class_depth += 1,
            ']' => class_depth = class_depth.saturating_sub(1),
            _ => {}
        }
        let taken = rest.chars().take(if character == '\\' { 2 } else { 1 });
        let (unit, after) = rest.split_at(taken.map(char::len_utf8).sum());
        marked.push_str(unit);
        rest = after;
    }
    regex_syntax::parse(&marked).ok().filter(|_| count > 0)
}

impl Automaton {
    /// `None` if it takes more than `most_bytes`.
    pub fn new(parsed: &Hir, most_bytes: usize) -> Option<Self> {
        let mut automaton = Self {
            states: vec![State::Match],
            passes: Vec::new(),
            bytes_left: most_bytes,
        };
        automaton.add_pass(parsed, false)?;
        Some(automaton)
    }

    fn add_pass(&mut self, parsed: &Hir, is_backward: bool) -> Option<usize> {
        let start = self.add(parsed, MATCH, is_backward)?;
        self.passes.push(Pass { start, is_backward });
        Some(self.passes.len() - 1)
    }

    fn push(&mut self, state: State) -> Option<StateId> {
        let ranges = match &state {
            State::Character(class, _) => size_of_val(class.ranges()),
            _ => 0,
        };
        self.bytes_left = self.bytes_left.checked_sub(size_of::<State>() + ranges)?;
        self.states.push(state);
        Some(self.states.len() - 1)
    }

    /// Adds states that match `parsed` and then go on to `next`. Returns the first.
    fn add(&mut self, parsed: &Hir, next: StateId, is_backward: bool) -> Option<StateId> {
        // Even what adds no state must bring a long repeat to an end.
        self.bytes_left = self.bytes_left.checked_sub(1)?;
        match parsed.kind() {
            HirKind::Empty => Some(next),
            HirKind::Look(look) => self.push(State::Boundary(*look, next)),
            HirKind::Class(Class::Unicode(class)) => {
                self.push(State::Character(class.clone(), next))
            }
            HirKind::Class(Class::Bytes(class)) => {
                self.push(State::Character(class.to_unicode_class()?, next))
            }
            HirKind::Literal(literal) => {
                let characters = str::from_utf8(&literal.0).ok()?.chars();
                last_first(characters, is_backward).try_fold(next, |next, it| {
                    self.push(State::Character(
                        ClassUnicode::new([ClassUnicodeRange::new(it, it)]),
                        next,
                    ))
                })
            }
            HirKind::Concat(parts) => last_first(parts.iter(), is_backward)
                .try_fold(next, |next, it| self.add(it, next, is_backward)),
            HirKind::Alternation(branches) => {
                let first = self.add(&branches[0], next, is_backward)?;
                branches[1..].iter().try_fold(first, |others, branch| {
                    let branch = self.add(branch, next, is_backward)?;
                    self.push(State::Either(branch, others))
                })
            }
            HirKind::Repetition(repeat) => {
                let optional = match repeat.max {
                    Some(most) => (repeat.min..most).try_fold(next, |later, _| {
                        let once_more = self.add(&repeat.sub, later, is_backward)?;
                        self.push(State::Either(once_more, next))
                    })?,
                    None => {
                        let again = self.push(State::Match)?;
                        let once_more = self.add(&repeat.sub, again, is_backward)?;
                        self.states[again] = State::Either(once_more, next);
                        again
                    }
                };
                (0..repeat.min)
                    .try_fold(optional, |next, _| self.add(&repeat.sub, next, is_backward))
            }
            HirKind::Capture(group) => {
                let name = group.name.as_deref().unwrap_or_default();
                if !OPENERS.iter().any(|(_, start)| name.starts_with(start)) {
                    return self.add(&group.sub, next, is_backward);
                }
                let pass = self.add_pass(&group.sub, name.starts_with("_ahead"))?;
                let wanted = name.contains("_is");
                self.push(State::Marked { pass, wanted, next })
            }
        }
    }

    /// The most work for each character of a string.
    pub fn steps(&self) -> usize {
        self.passes.len() + self.states.len() / STATES_PER_STEP
    }

    pub fn is_match(&self, text: &str) -> bool {
        let characters = Vec::from_iter(text.chars());
        let mut marks = Vec::new();
        // The last turn, of any pass, in which each state was reached.
        let mut reached_in = vec![0; self.states.len()];
        let mut turn = 0_usize;
        let mut pending = Vec::new();
        let mut waiting = Vec::new();
        for &Pass { start, is_backward } in &self.passes {
            let mut marked = vec![false; characters.len() + 1];
            pending.clear();
            for at in last_first(0..=characters.len(), !is_backward) {
                let before = at.checked_sub(1).map(|it| characters[it]);
                let after = characters.get(at).copied();
                let ahead = if is_backward { before } else { after };
                turn += 1;
                pending.push(start);
                while let Some(state) = pending.pop() {
                    if std::mem::replace(&mut reached_in[state], turn) == turn {
                        continue;
                    }
                    match self.states[state] {
                        State::Match => marked[at] = true,
                        State::Character(ref class, next) => {
                            waiting.extend(ahead.filter(|it| contains(class, *it)).map(|_| next));
                        }
                        State::Either(one, other) => pending.extend([one, other]),
                        State::Boundary(look, next) => {
                            pending.extend(holds(look, before, after).then_some(next))
                        }
                        State::Marked { pass, wanted, next } => {
                            let marks: &Vec<bool> = &marks[pass];
                            pending.extend((marks[at] == wanted).then_some(next));
                        }
                    }
                }
                std::mem::swap(&mut pending, &mut waiting);
            }
            marks.push(marked);
        }
        marks.last().is_some_and(|marked| marked.contains(&true))
    }
}

/// The items in the reverse of the order in which a pass meets them.
fn last_first<T>(
    mut items: impl DoubleEndedIterator<Item = T>,
    is_backward: bool,
) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || {
        if is_backward {
            items.next()
        } else {
            items.next_back()
        }
    })
}

fn contains(class: &ClassUnicode, character: char) -> bool {
    let ranges = class.ranges();
    let first = ranges.get(ranges.partition_point(|range| range.end() < character));
    first.is_some_and(|range| range.start() <= character)
}

/// In ECMA-262, a word is made of ASCII letters, digits and `_`.
fn holds(look: Look, before: Option<char>, after: Option<char>) -> bool {
    let is_word = |it: Option<char>| it.is_some_and(|it| it.is_ascii_alphanumeric() || it == '_');
    match look {
        Look::Start => before.is_none(),
        Look::End => after.is_none(),
        Look::StartLF | Look::StartCRLF => matches!(before, None | Some('\n' | '\r')),
        Look::EndLF | Look::EndCRLF => matches!(after, None | Some('\n' | '\r')),
        Look::WordAsciiNegate | Look::WordUnicodeNegate => is_word(before) == is_word(after),
        _ => is_word(before) != is_word(after),
    }
}
