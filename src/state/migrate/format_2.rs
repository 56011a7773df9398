//! Format 2, as it was released. It could still hold two things in the shape that format 1 had given them, and they are
//! rewritten here, beside its windows. The types are those of format 2 and 3, and never change.

use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::codec::{decode, unpack};
use tidepoll_store::{KeyRange, Scope, Txn, keys};

use super::format_2_windows;
use super::key_parts::{after_name, first_word};

pub async fn rewrite(root: &Scope, key: &[u8], value: &[u8], txn: &mut Txn) -> Result<()> {
    match first_word(key) {
        (b"catalog/", name) => list_sinks(root, &keys::job(&String::from_utf8_lossy(name)), txn).await,
        (b"job/", rest) => {
            let of_sink = after_name(rest).and_then(|rest| after_name(rest.strip_prefix(b"sink/")?));
            let Some(of_sink) = of_sink else { return Ok(()) };
            let in_set = of_sink.strip_prefix(b"members/").and_then(|rest| rest.get(8..));
            if let Some(in_set) = in_set.filter(|in_set| in_set.starts_with(b"{")) {
                make_block(key, in_set, value, txn);
            }
            if let Some(new) = format_2_windows::rewritten(of_sink, value) {
                txn.put(key, new);
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

#[derive(Serialize)]
struct KnownSink {
    label: String,
    default_names: Vec<String>,
    kept_as: String,
    is_present: bool,
}

/// A job that last ran on format 1 has no list of its sinks. It has the names of those that it had then, and of every sink
/// that has committed.
async fn list_sinks(root: &Scope, prefix: &[u8], txn: &mut Txn) -> Result<()> {
    let job = root.nested(prefix);
    if job.get(keys::SINK_NAMES).await?.is_some() {
        return Ok(());
    }
    // A damaged entry is an error of its own job alone, which meets it when it runs.
    let present = job.get(keys::POINTS).await?.and_then(|names| decode::<Vec<(String, String)>>(&names).ok());
    let mut names: Vec<_> = present.into_iter().flatten().map(|(name, _)| (name, true)).collect();
    for (name, _) in job.nested(keys::LANDED).all(KeyRange::prefix([])).await? {
        let name = String::from_utf8_lossy(&name).into_owned();
        if names.iter().all(|(known, _)| *known != name) {
            names.push((name, false));
        }
    }
    let known = |(label, is_present): (String, _)| KnownSink {
        kept_as: label.clone(),
        label,
        default_names: Vec::new(),
        is_present,
    };
    txn.save([prefix, keys::SINK_NAMES].concat(), &Vec::from_iter(names.into_iter().map(known)));
    Ok(())
}

#[derive(Deserialize)]
struct Members<'a> {
    key: &'a str,
    /// Their JSON, joined by commas.
    json: &'a str,
}

/// A `group` in format 1 had an entry for each group of each run. `in_set`, the end of its key, is the group's order and then
/// the run. It becomes a block of that run, with one group in it.
fn make_block(key: &[u8], in_set: &[u8], value: &[u8], txn: &mut Txn) {
    let Some((order, run)) = in_set.split_last_chunk::<8>() else { return };
    let lines = unpack(value).ok().map(|Members { key, json }| format!("{key}\n{json}\n"));
    // One that is damaged becomes a damaged block, which is an error of its own job alone.
    let block =
        lines.and_then(|lines| snap::raw::Encoder::new().compress_vec(lines.as_bytes()).ok()).unwrap_or_default();
    txn.put([&key[..key.len() - in_set.len()], b"#", run, order].concat(), block);
    txn.delete(key);
}
