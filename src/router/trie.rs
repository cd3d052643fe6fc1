//! The index of one exchange's bindings: a persistent tree of paths, with targets where the paths
//! end.

use std::sync::Arc;

use rpds::{HashTrieMapSync, RedBlackTreeMapSync};

use crate::model::exchange::BindingTarget;

#[derive(Clone)]
pub enum Step {
    Exact(Arc<[u8]>),
    /// `*`
    OneWord,
    /// `#`
    AnyWords,
}

/// No branch is kept that has no target below it.
#[derive(Clone, Debug, Default)]
pub struct Trie {
    targets: Targets,
    exact: HashTrieMapSync<Arc<[u8]>, Self, foldhash::fast::RandomState>,
    one_word: Option<Arc<Self>>,
    any_words: Option<Arc<Self>>,
}

/// Each with the number of its bindings that end here, since different ones can have the same path.
type Targets = RedBlackTreeMapSync<BindingTarget, usize>;

pub type TargetsIter<'a> = Box<dyn Iterator<Item = &'a BindingTarget> + Send + 'a>;

impl Trie {
    pub fn targets(&self) -> TargetsIter<'_> {
        Box::new(self.targets.keys())
    }

    pub fn has_targets(&self) -> bool {
        !self.targets.is_empty()
    }

    pub fn exact(&self, step: &[u8]) -> Option<&Self> {
        self.exact.get(step)
    }

    pub fn one_word(&self) -> Option<&Self> {
        self.one_word.as_deref()
    }

    pub fn any_words(&self) -> Option<&Self> {
        self.any_words.as_deref()
    }

    pub fn is_leaf(&self) -> bool {
        self.exact.is_empty() && self.one_word.is_none() && self.any_words.is_none()
    }

    pub fn add(&mut self, path: &[Step], target: &BindingTarget) {
        self.edit(path, |targets| {
            targets.insert_mut(
                target.clone(),
                targets.get(target).map_or(1, |count| count + 1),
            )
        });
    }

    pub fn remove(&mut self, path: &[Step], target: &BindingTarget) {
        self.edit(path, |targets| match targets.get_mut(target) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = targets.remove_mut(target),
        });
    }

    /// Each branch is taken out to be edited, so one that no snapshot shares is not copied.
    fn edit(&mut self, path: &[Step], edit: impl FnOnce(&mut Targets)) {
        let Some((step, rest)) = path.split_first() else {
            return edit(&mut self.targets);
        };
        let edited = |branch: Option<Self>| {
            let mut branch = branch.unwrap_or_default();
            branch.edit(rest, edit);
            Some(branch).filter(|branch| !(branch.is_leaf() && branch.targets.is_empty()))
        };
        let wildcard = match step {
            Step::OneWord => &mut self.one_word,
            Step::AnyWords => &mut self.any_words,
            Step::Exact(step) => {
                return match edited(self.exact.get_mut(step).map(std::mem::take)) {
                    Some(branch) => self.exact.insert_mut(step.clone(), branch),
                    None => _ = self.exact.remove_mut(step),
                };
            }
        };
        *wildcard = edited(wildcard.take().map(Arc::unwrap_or_clone)).map(Arc::new);
    }
}
