//! `validate`: passes the records that fit a JSON Schema, unchanged. Any other is a bad record.

mod convert;
mod faults;
mod instance;
mod keywords;
mod schema_file;
pub mod settings;
mod wanted;

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tidepoll_base::error::{Class, Result};
use tidepoll_config::Context;
use tidepoll_record::Batch;

use self::convert::Converter;
use self::schema_file::SchemaFile;
use self::settings::Validate;
use super::output;
use super::settings::{Stage, StageCapabilities, StageSettings};
use super::transform::{Meta, PureTransform, Transformed};

impl StageSettings for Validate {
    fn build(&self, context: &Context) -> Result<Stage> {
        let path = context.path(&self.schema);
        let schema = SchemaFile::load(&path).map_err(|error| error.under("schema"))?;
        Ok(Stage::pure(Validation { path, schema: Mutex::new(Arc::new(schema)) }))
    }

    fn capabilities(&self) -> StageCapabilities {
        StageCapabilities { only_rejects: true, ..Default::default() }
    }
}

struct Validation {
    path: PathBuf,
    schema: Mutex<Arc<SchemaFile>>,
}

impl Validation {
    /// A schema that has been broken since blocks the job, as the old one may no longer be what is meant.
    fn current_schema(&self) -> Result<Arc<SchemaFile>> {
        let mut schema = self.schema.lock();
        if schema.has_changed() {
            *schema = Arc::new(SchemaFile::load(&self.path).map_err(|error| error.with_class(Class::NeedsPerson))?);
        }
        Ok(Arc::clone(&schema))
    }
}

impl PureTransform for Validation {
    fn run(&self, batch: &Arc<Batch>, _meta: &dyn Meta) -> Result<Transformed> {
        if self.is_instant(batch) {
            return Ok(output::unchanged(Arc::clone(batch)));
        }
        let schema = self.current_schema()?;
        let converter = Converter::new(&schema.outline, batch);
        let (mut kept, mut bad) = (Vec::with_capacity(batch.len()), Vec::new());
        for index in 0..batch.len() {
            let record = converter.record(index);
            if converter.respelled.is_empty() && record.faults.is_empty() && schema.validator.is_valid(&record.instance)
            {
                kept.push(index);
            } else {
                bad.push((
                    index,
                    faults::describe(&converter, &record, schema.validator.iter_errors(&record.instance)),
                ));
            }
        }
        Ok(output::selected(batch, kept, bad))
    }

    /// A delete holds only its key, so no schema of whole records could pass it.
    fn is_instant(&self, batch: &Batch) -> bool {
        batch.is_deletes() || batch.len() == 0
    }
}
