//! Writes JSON: one record a line, or one array.

use tidepoll_record::Record;

use crate::writing::{Stop, Writer};

pub struct JsonLinesWriter;

impl Writer for JsonLinesWriter {
    fn record(&mut self, record: Record<'_>, _first: bool, out: &mut Vec<u8>) -> Result<(), Stop> {
        record.write_json(out);
        out.push(b'\n');
        Ok(())
    }

    fn for_batch(&self) -> Option<Box<dyn Writer>> {
        Some(Box::new(Self))
    }

    fn ending(&self, _is_empty: bool) -> Vec<u8> {
        Vec::new()
    }
}

pub struct JsonArrayWriter;

impl Writer for JsonArrayWriter {
    fn record(&mut self, record: Record<'_>, first: bool, out: &mut Vec<u8>) -> Result<(), Stop> {
        out.extend_from_slice(if first { b"[\n" } else { b",\n" });
        record.write_json(out);
        Ok(())
    }

    fn for_batch(&self) -> Option<Box<dyn Writer>> {
        Some(Box::new(Self))
    }

    fn ending(&self, is_empty: bool) -> Vec<u8> {
        if is_empty { b"[]\n" } else { b"\n]\n" }.to_vec()
    }
}
