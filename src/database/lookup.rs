//! One row by key, for the `lookup` transform.

use crate::config::{Context, Secret};
use crate::error::{Error, Result};
use crate::record::Cell;

pub struct RowQuery {}

impl RowQuery {
    /// `query` uses `:key`. Connects at first use.
    pub fn new(
        _url: &Secret,
        _password: Option<&Secret>,
        _ca_file: Option<&std::path::Path>,
        _query: &str,
        _context: &Context,
    ) -> Result<Self> {
        Err(Error::invalid("not built yet"))
    }

    /// The first row, as JSON. A key that the database cannot take is a `BadRecord`.
    pub async fn first_row(&mut self, _key: &Cell<'_>) -> Result<Option<String>> {
        Err(Error::invalid("not built yet"))
    }

    pub async fn check(&mut self) -> Result<()> {
        Err(Error::invalid("not built yet"))
    }
}
