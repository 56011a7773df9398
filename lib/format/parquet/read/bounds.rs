//! What a file's footer says of the values of one column in one row group.

use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;

use super::meaning::Meaning;

pub struct Bounds {
    /// `None` for a column inside a list, struct or map.
    pub column: Option<String>,
    pub nulls: Option<u64>,
    /// False only if it is known to hold nothing but nulls.
    pub has_values: bool,
    /// No value is below the first or above the second. They are spelled as cells are. Only whole numbers, decimals, dates,
    /// timestamps and text have one.
    pub range: Option<(String, String)>,
}

impl Bounds {
    /// Of a file that we have written.
    pub(crate) fn of_own(chunk: &ColumnChunkMetaData) -> Self {
        Self::of(chunk, Meaning::of(chunk.column_descr()))
    }

    pub(super) fn of(chunk: &ColumnChunkMetaData, meaning: Meaning) -> Self {
        let column = if let [name] = chunk.column_path().parts() { Some(name.clone()) } else { None };
        let statistics = chunk.statistics();
        let range = statistics
            .filter(|it| !it.is_min_max_deprecated())
            .and_then(|it| spell(it, meaning, true).zip(spell(it, meaning, false)));
        let nulls = statistics.and_then(Statistics::null_count_opt);
        Self { column, nulls, has_values: nulls != Some(chunk.num_values().cast_unsigned()), range }
    }
}

fn spell(statistics: &Statistics, meaning: Meaning, is_least: bool) -> Option<String> {
    let mut out = Vec::new();
    match (statistics, meaning) {
        (_, Meaning::Unsigned) => return None,
        (Statistics::Int32(of), _) => {
            meaning.integer((*if is_least { of.min_opt() } else { of.max_opt() }?).into(), 0, &mut out)?
        }
        (Statistics::Int64(of), _) => {
            meaning.integer(*if is_least { of.min_opt() } else { of.max_opt() }?, 0, &mut out)?
        }
        (Statistics::ByteArray(_), Meaning::Text) | (Statistics::FixedLenByteArray(_), Meaning::Decimal { .. }) => {
            meaning.bytes(if is_least { statistics.min_bytes_opt() } else { statistics.max_bytes_opt() }?, &mut out)?
        }
        _ => return None,
    };
    String::from_utf8(out).ok()
}
