//! Tells jaq our type of value, and counts its steps.

use jaq_core::Lut;
use jaq_core::data::{DataT, HasLut};

use super::budget;
use super::value::Value;

pub struct JqData;

impl DataT for JqData {
    type V<'a> = Value;
    type Data<'a> = Counted<'a>;
}

#[derive(Clone, Copy)]
pub struct Counted<'a>(pub &'a Lut<JqData>);

impl<'a> HasLut<'a, JqData> for Counted<'a> {
    #[inline]
    fn lut(&self) -> &'a Lut<JqData> {
        budget::step();
        self.0
    }
}
