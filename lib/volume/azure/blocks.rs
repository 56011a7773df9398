//! A blob's blocks, which nobody sees until a list of them is committed.
//!
//! Each can be committed once. Azure drops a name's uncommitted blocks whenever a blob of that name is written or
//! deleted, and after a week.

use std::collections::HashSet;
use std::sync::Arc;

use base64::Engine;
use bytes::Bytes;
use chrono::Utc;
use reqwest::Method;
use tidepoll_base::error::Result;

use super::login::Azure;
use crate::objects::client::{Client, RUNTIME, Refusal, Request, content_md5};
use crate::objects::parts::PartWriter;
use crate::objects::spares::Spares;
use crate::staging::Multipart;

/// Azure takes no empty block. So an empty file stages one byte under this number, which its list leaves out: that
/// block's going still shows that the file was committed.
const STAND_IN: usize = 0;

/// All IDs of a blob must have one length. 48 bytes is that of Microsoft's own tools.
fn block_id(upload: &str, number: usize) -> String {
    let upload = xxhash_rust::xxh3::xxh3_128(upload.as_bytes());
    base64::engine::general_purpose::STANDARD.encode(format!("{upload:032x}{number:016}"))
}

/// Stages what is written to it under `key`. No other upload may have this `id`.
pub fn writer(
    client: &Arc<Client<Azure>>,
    key: &str,
    id: &str,
    spares: Option<Arc<Spares>>,
    finished: impl FnOnce(Multipart) -> Result<()> + Send + 'static,
) -> PartWriter {
    let upload = Multipart { key: key.into(), id: id.into(), parts: Vec::new(), begun_s: Utc::now().timestamp() };
    let (client, open) = (Arc::clone(client), Arc::new(upload.clone()));
    let send = move |number: usize, body: Bytes| {
        if let Some(spares) = &spares {
            spares.note_part(&open.id, number, &body);
        }
        RUNTIME.spawn(send_block(Arc::clone(&client), Arc::clone(&open), number, body))
    };
    PartWriter::new(Box::new(send), Box::new(move |parts| finished(Multipart { parts, ..upload })))
}

async fn send_block(client: Arc<Client<Azure>>, upload: Arc<Multipart>, number: usize, body: Bytes) -> Result<String> {
    let (number, body) = if body.is_empty() { (STAND_IN, Bytes::from_static(b"-")) } else { (number, body) };
    let (id, md5) = (block_id(&upload.id, number), content_md5(&body));
    let (query, headers) = (&[("comp", "block"), ("blockid", &*id)], &[("content-md5", &*md5)]);
    client.send(&Request { method: Method::PUT, key: &upload.key, query, headers, body, is_once: false }).await??;
    Ok(id)
}

/// Whether all its blocks still wait.
pub fn are_staged(client: &Client<Azure>, Multipart { key, parts, .. }: &Multipart) -> Result<bool> {
    let request =
        Request { key, query: &[("comp", "blocklist"), ("blocklisttype", "uncommitted")], ..Request::default() };
    let listed = match client.document(request, "BlockList")? {
        Err(refusal) if refusal.is_missing_key() => return Ok(false),
        listed => listed?,
    };
    let blocks = listed.all("UncommittedBlocks").flat_map(|list| list.all("Block"));
    let ids: HashSet<String> = blocks.filter_map(|block| block.text("Name")).collect();
    Ok(parts.iter().all(|id| ids.contains(id)))
}

/// Makes the blob, with these further headers. The outer error leaves it unknown whether it did.
pub fn commit(
    client: &Client<Azure>,
    Multipart { key, id, parts, .. }: &Multipart,
    replace: bool,
    headers: &[(&str, &str)],
) -> Result<Result<(), Refusal>> {
    let stand_in = block_id(id, STAND_IN);
    let list: String =
        parts.iter().filter(|id| **id != stand_in).map(|id| format!("<Uncommitted>{id}</Uncommitted>")).collect();
    let body = format!("<?xml version=\"1.0\" encoding=\"utf-8\"?><BlockList>{list}</BlockList>").into();
    let headers = &Vec::from_iter(headers.iter().copied().chain((!replace).then_some(("if-none-match", "*"))));
    let request = Request { method: Method::PUT, key, query: &[("comp", "blocklist")], headers, body, is_once: true };
    Ok(client.call(request)?.map(drop))
}
