//! How a `[[transform]]` is built, and what it is if it keeps state.

use std::fmt::Debug;
use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_config::Context;

use super::gather::Gather;
use super::transform::{PureTransform, Transform};
use crate::connector::sink::ExactlyOnceSink;
use crate::connector::source::Source;

pub trait StageSettings: Debug + Send + Sync + 'static {
    /// A wrong setting gives an error of class `Invalid`, with the setting's name as its key.
    fn build(&self, context: &Context) -> Result<Stage>;

    /// If so, it may want the source's settled time, and makes dead letters of late rows under any `on_error`.
    fn may_have_windows(&self) -> bool {
        false
    }

    /// Whether what it drops is left for an `otherwise` sink.
    fn is_filter(&self) -> bool {
        false
    }

    /// The part of its settings that names fields, if it goes on without one that is missing.
    fn naming_text(&self) -> Option<String> {
        None
    }

    /// Whether it may give another answer when it is given the same record again.
    fn may_vary(&self) -> bool {
        false
    }

    /// False if it would count a delete as one more record.
    fn takes_deletes(&self) -> bool {
        true
    }

    /// Whether it is a filter that asks only whether a record is a delete.
    fn routes_deletes(&self) -> bool {
        false
    }
}

/// Where, in its scope, a stateful stage keeps the records that it has taken and not yet given out. A job that has lost
/// the stage blocks while any are there.
pub const HELD_RECORDS: &[u8] = b"members/";

pub enum Stage {
    Stateless(Box<dyn Transform>),
    /// A transform that is a `Step`.
    Step(Box<dyn Transform>),
    Stateful(Stateful),
}

impl Stage {
    pub fn pure(transform: impl PureTransform) -> Self {
        Self::Stateless(Box::new(Arc::new(transform) as Arc<dyn PureTransform>))
    }
}

/// A stage that gives one record for many. What it has computed must not change once a sink has some of it, though its input
/// may have by then. So it is an exactly-once sink into the state, and a source out of the same scope, which feeds a
/// pipeline of its own.
pub struct Stateful {
    pub sink: Box<dyn ExactlyOnceSink>,
    pub source: Box<dyn Source>,
    /// Takes the place of `sink` for files and polls that can be read again, if its results end with those.
    pub gather: Option<Box<dyn Gather>>,
    /// What `preview` runs in their place. It touches no state.
    pub preview: Box<dyn Transform>,
}
