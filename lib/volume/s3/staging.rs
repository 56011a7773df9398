//! Staging in a bucket: an open multipart upload is the staged file, and completing it publishes it.
//!
//! An upload completes only once, so small files go this way too. One that is gone has landed, because only we abort
//! one, and never one that has an intent. The sink's state lists the open ones under `upload/STAGED`, from before they
//! are asked for. One that is still listed has not landed, so if it can no longer be completed, its file is written again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use quick_xml::escape::escape;
use reqwest::Method;
use reqwest::header::ETAG;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Txn};
use tokio::runtime::Handle;

use super::login::S3;
use crate::access::Access;
use crate::interface::name_taken;
use crate::objects::client::{Client, RUNTIME, Refusal, Request, content_md5};
use crate::objects::document::odd_reply;
use crate::objects::parts::PartWriter;
use crate::objects::service::upload_of;
use crate::objects::spares::{self, Spares};
use crate::parallel::side_by_side;
use crate::path;
use crate::staging::{Multipart, StagedFile, Staging, StagingOwner, Upload};

const UPLOADS: &str = "upload/";
/// Holds the staged name, which proves whose commit made the object.
const TOKEN: &str = "x-amz-meta-tidepoll-commit";
/// No lifecycle rule aborts a younger upload.
const DAY_S: i64 = 86_400;
/// The most that a server's clock may differ from that of a request that it takes.
const SKEW_S: i64 = 900;

#[derive(Serialize, Deserialize)]
struct OpenUpload {
    key: String,
    /// `None` until the server has answered.
    id: Option<String>,
    begun_s: i64,
    /// Whether it lost a part, or was gone before anyone had tried to complete it. Then being gone proves nothing.
    is_in_doubt: bool,
    /// Whether it is known to be complete, while its commit waits for another that is lost.
    #[serde(default)]
    has_landed: bool,
    /// Whether it is known that it has not landed and never will, unless the object bears its token.
    #[serde(default)]
    was_refused: bool,
    /// If it was refused: the upload that takes its place.
    #[serde(default)]
    successor: Option<StagedFile>,
}

impl OpenUpload {
    fn of(Multipart { key, id, begun_s, .. }: &Multipart) -> Self {
        Self {
            key: key.clone(),
            id: Some(id.clone()),
            begun_s: *begun_s,
            is_in_doubt: false,
            has_landed: false,
            was_refused: false,
            successor: None,
        }
    }
}

pub struct ByUpload {
    client: Arc<Client<S3>>,
    owner: StagingOwner,
    concurrency: usize,
    /// The state's connections live on it.
    runtime: Handle,
    finished: Arc<Mutex<HashMap<String, Multipart>>>,
    /// Sealed here, and never yet sent for completion.
    untried: Mutex<HashSet<String>>,
    spares: Arc<Spares>,
}

impl ByUpload {
    pub fn new(client: &Arc<Client<S3>>, owner: StagingOwner, concurrency: usize) -> Self {
        let runtime = Handle::try_current().unwrap_or_else(|_| RUNTIME.handle().clone());
        Self {
            client: Arc::clone(client),
            owner,
            concurrency,
            runtime,
            finished: Arc::default(),
            untried: Mutex::default(),
            spares: Arc::default(),
        }
    }

    fn note(&self, staged: &str, upload: &OpenUpload, durability: Durability) -> Result<()> {
        let mut txn = Txn::default();
        txn.save(format!("{UPLOADS}{staged}"), upload);
        self.runtime.block_on(self.owner.state.commit(txn, durability))
    }

    fn noted(&self, staged: &str) -> Result<Option<OpenUpload>> {
        self.runtime.block_on(self.owner.state.load(format!("{UPLOADS}{staged}").as_bytes()))
    }

    fn is_in_doubt(&self, file: &StagedFile) -> Result<bool> {
        Ok(self.noted(&file.staged)?.is_some_and(|noted| noted.is_in_doubt))
    }

    /// For a commit that may wait for more than a day, after which being gone would no longer show it.
    fn note_landed(&self, files: &[&StagedFile]) -> Result<()> {
        let mut txn = Txn::default();
        for file in files {
            let landed = OpenUpload { has_landed: true, ..OpenUpload::of(upload_of(file)?) };
            txn.save(format!("{UPLOADS}{}", file.staged), &landed);
        }
        self.runtime.block_on(self.owner.state.commit(txn, Durability::Synced))
    }

    fn forget<'a>(&self, staged: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let mut txn = Txn::default();
        for staged in staged {
            txn.delete(format!("{UPLOADS}{staged}"));
            txn.delete(spares::key(staged));
        }
        self.runtime.block_on(self.owner.state.commit(txn, Durability::Logged))
    }

    /// `None` if there is no object. Empty if it has no token.
    fn token(&self, key: &str) -> Result<Option<String>> {
        self.client.header(key, TOKEN)
    }

    /// Whether the upload has any. `None` if it is gone.
    fn has_parts(&self, key: &str, id: &str) -> Result<Option<bool>> {
        let request = Request { key, query: &[("max-parts", "1"), ("uploadId", id)], ..Request::default() };
        match self.client.document(request, "ListPartsResult")? {
            Err(refusal) if is_missing_upload(&refusal) => Ok(None),
            listed => Ok(Some(listed?.all("Part").next().is_some())),
        }
    }

    /// False if the upload is gone or has lost a part, and may not have landed.
    fn complete(&self, file: &StagedFile, folder: Option<u128>, was_checked: bool) -> Result<bool> {
        let upload @ Multipart { key, id, parts, begun_s } = upload_of(file)?;
        let part = |(tag, number): (&String, u32)| {
            format!("<Part><PartNumber>{number}</PartNumber><ETag>{}</ETag></Part>", escape(tag))
        };
        let parts: String = parts.iter().zip(1..).map(part).collect();
        let body = Bytes::from(format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>"));
        let send = |headers: &[(&'static str, &str)]| {
            let request = Request {
                method: Method::POST,
                key,
                query: &[("uploadId", id)],
                headers,
                body: body.clone(),
                is_once: true,
            };
            self.client.document(request, "CompleteMultipartUploadResult")
        };
        let is_first_try = self.untried.lock().contains(&file.staged);
        let note_refusal = || {
            let refused = OpenUpload { is_in_doubt: true, was_refused: true, ..OpenUpload::of(upload) };
            self.note(&file.staged, &refused, Durability::Synced)
        };
        let is_ours = || Ok(self.token(key)?.as_ref() == Some(&file.staged));
        match if is_first_try { None } else { self.noted(&file.staged)? } {
            Some(noted) if noted.has_landed => return Ok(true),
            // Later files have gone ahead of it, so it is never sent again.
            Some(noted) if noted.is_in_doubt => return is_ours(),
            _ => {}
        }
        // Garage ignores the condition, and some servers refuse it.
        let is_known_free = was_checked && is_first_try;
        let is_taken = !file.replace && !is_known_free && self.token(key)?.is_some();
        if !is_taken {
            self.untried.lock().remove(&file.staged);
            let outcome = match send(if file.replace { &[] } else { &[("if-none-match", "*")] })? {
                Err(refusal) if refusal.is_not_implemented() => send(&[])?,
                outcome => outcome,
            };
            match outcome {
                Err(refusal) if is_missing_upload(&refusal) && is_first_try => note_refusal()?,
                Err(refusal) if is_missing_upload(&refusal) => {}
                // MinIO drops the parts' records before it makes the object, and a crash may fall between. The object would
                // have ended the upload, which is then answered with `NoSuchUpload`.
                Err(refusal) if refusal.code == "InvalidPart" => {
                    note_refusal()?;
                    return is_ours();
                }
                Err(refusal) if refusal.status == 412 => {}
                // After a conflict Amazon wants the upload started again, and may drop it. That must not pass for a landing.
                Err(refusal) if refusal.status == 409 => {
                    note_refusal()?;
                    if refusal.code == "ConditionalRequestConflict" || self.has_parts(key, id)?.is_none() {
                        return is_ours();
                    }
                    self.note(&file.staged, &OpenUpload::of(upload), Durability::Synced)?;
                    return Err(refusal.error);
                }
                outcome => return Ok(outcome.map(|_| true)?),
            }
        }
        if is_ours()? {
            return Ok(true);
        }
        if self.has_parts(key, id)?.is_some() {
            return Err(name_taken(&file.name, &self.client.address.location)
                .with_help("move that object away, and the job goes on"));
        }
        if is_first_try || self.is_ruined(file)? {
            note_refusal()?;
        }
        Ok(!self.is_in_doubt(file)?
            && folder == self.client.address.identity()
            && Utc::now().timestamp() - begun_s < DAY_S)
    }

    /// For an upload that the server says is gone: whether a crash has ruined it instead. MinIO rewrites an upload's record in
    /// place before it makes the object. If that is cut short, it denies knowing the upload, but still lists it.
    fn is_ruined(&self, file: &StagedFile) -> Result<bool> {
        let Multipart { key, id, .. } = upload_of(file)?;
        // Without a note the file has landed, perhaps as a spare. Its ruined upload cannot be aborted, and is still listed.
        Ok(self.noted(&file.staged)?.is_some() && self.listed(key)?.iter().any(|(listed, _)| listed == id))
    }

    /// Whether the server has refused `file` for good.
    fn is_refused(&self, file: &StagedFile) -> Result<bool> {
        Ok(self.noted(&file.staged)?.is_some_and(|noted| noted.was_refused)
            && self.token(&upload_of(file)?.key)?.as_ref() != Some(&file.staged))
    }

    /// As `is_refused`, and no other upload has taken its place.
    fn is_dropped(&self, file: &StagedFile) -> Result<bool> {
        Ok(self.noted(&file.staged)?.is_some_and(|noted| noted.successor.is_none()) && self.is_refused(file)?)
    }

    /// Publishes the spare copy of a file that was refused. False if it was not, or has none.
    fn publish_spare(&self, file: &StagedFile, folder: Option<u128>) -> Result<bool> {
        let content = self.runtime.block_on(self.owner.state.get(&spares::key(&file.staged)))?;
        let Some(content) = content else { return Ok(false) };
        let spare = self.renewed(file, &content)?;
        if !self.complete(&spare, folder, false)? {
            return if self.is_refused(&spare)? { Err(self.written_again(file)) } else { Ok(false) };
        }
        // Left open once its note is gone, the first upload would be taken for one that has yet to land.
        self.abort(&OpenUpload::of(upload_of(file)?))?;
        self.note_landed(&[file])?;
        self.forget([&*spare.staged]).map(|()| true)
    }

    /// The upload that stands for `file` now: a new one if the last was refused. That is noted before anyone tries to
    /// complete it, so that a crash cannot lead to a second object. `discard_stale` aborts those that it has replaced.
    fn renewed(&self, file: &StagedFile, content: &[u8]) -> Result<StagedFile> {
        let Some(noted) = self.noted(&file.staged)?.filter(|noted| noted.was_refused) else {
            return Ok(file.clone());
        };
        let last = noted.successor.as_ref().unwrap_or(file);
        if !self.is_refused(last)? {
            return Ok(last.clone());
        }
        let mut next = [StagedFile { staged: format!("{}-{:08x}", file.staged, fastrand::u32(..)), ..file.clone() }];
        let mut upload = self.stage(&next[0].staged, &file.name, &Access::default())?;
        upload.write_all(content)?;
        upload.finish()?;
        self.seal(&mut next)?;
        let [next] = next;
        self.note(&file.staged, &OpenUpload { successor: Some(next.clone()), ..noted }, Durability::Synced)?;
        Ok(next)
    }

    fn written_again(&self, file: &StagedFile) -> Error {
        let (name, location) = (path::text(&file.name), &self.client.address.location);
        Error::outage(format!("{location} has lost or refused the upload of {name}, so it is written again"))
    }

    fn abort(&self, upload: &OpenUpload) -> Result<()> {
        let key = &*upload.key;
        for id in upload.id.clone().map_or_else(|| self.unanswered(upload), |id| Ok(vec![id]))? {
            let request = Request { method: Method::DELETE, key, query: &[("uploadId", &id)], ..Request::default() };
            match self.client.call(request)? {
                Err(refusal) if refusal.status != 404 => return Err(refusal.error),
                _ => {}
            }
        }
        Ok(())
    }

    /// The ID of each open upload of `key`, and when it began. Empty if the server does not tell.
    fn listed(&self, key: &str) -> Result<Vec<(String, Option<DateTime<Utc>>)>> {
        let request = Request { query: &[("prefix", key), ("uploads", "")], ..Request::default() };
        let listed = match self.client.document(request, "ListMultipartUploadsResult")? {
            Err(refusal) if matches!(refusal.status, 403 | 404 | 501) => return Ok(Vec::new()),
            listed => listed?,
        };
        let mut uploads = Vec::new();
        for open in listed.all("Upload").filter(|open| open.text("Key").as_deref() == Some(key)) {
            let begun = open.text("Initiated").and_then(|time| time.parse::<DateTime<Utc>>().ok());
            uploads.push((open.required("UploadId")?, begun));
        }
        Ok(uploads)
    }

    /// The uploads that a request whose answer was lost may have opened. Having no parts, they are in nobody's intent.
    fn unanswered(&self, upload: &OpenUpload) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        for (id, begun) in self.listed(&upload.key)? {
            if begun.is_some_and(|begun| (begun.timestamp() - upload.begun_s).abs() <= SKEW_S)
                && self.has_parts(&upload.key, &id)? == Some(false)
            {
                ids.push(id);
            }
        }
        Ok(ids)
    }
}

impl Staging for ByUpload {
    fn needs_names(&self) -> bool {
        true
    }

    fn stage(&self, staged: &str, name: &[u8], _access: &Access) -> Result<Box<dyn Upload>> {
        let (key, begun_s) = (self.client.address.key(name)?, Utc::now().timestamp());
        let mut open = OpenUpload {
            key: key.clone(),
            id: None,
            begun_s,
            is_in_doubt: false,
            has_landed: false,
            was_refused: false,
            successor: None,
        };
        self.note(staged, &open, Durability::Logged)?;
        let (query, headers) = (&[("uploads", "")], &[(TOKEN, staged)]);
        let request = Request { method: Method::POST, key: &key, query, headers, ..Request::default() };
        let id = self.client.document(request, "InitiateMultipartUploadResult")??.required("UploadId")?;
        open.id = Some(id.clone());
        if let Err(error) = self.note(staged, &open, Durability::Logged) {
            // Another node has the job, and will never learn of this upload.
            let _ = self.abort(&open);
            return Err(error);
        }
        let (finished, staged) = (Arc::clone(&self.finished), staged.to_owned());
        let (client, upload) = (Arc::clone(&self.client), Multipart { key, id, parts: Vec::new(), begun_s });
        let open = Arc::new(upload.clone());
        let (spares, spare_name) = (Arc::clone(&self.spares), staged.clone());
        let send = move |number: usize, body: Bytes| {
            spares.note_part(&spare_name, number, &body);
            RUNTIME.spawn(send_part(Arc::clone(&client), Arc::clone(&open), number, body))
        };
        let finish = move |parts| {
            finished.lock().insert(staged, Multipart { parts, ..upload });
            Ok(())
        };
        Ok(Box::new(PartWriter::new(Box::new(send), Box::new(finish))))
    }

    fn seal(&self, files: &mut [StagedFile]) -> Result<Option<u128>> {
        // The intent's sync makes them durable.
        self.runtime.block_on(self.owner.state.commit(self.spares.seal(files), Durability::Logged))?;
        for file in files {
            file.upload = self.finished.lock().remove(&file.staged);
            upload_of(file)?;
            self.untried.lock().insert(file.staged.clone());
        }
        Ok(self.client.address.identity())
    }

    fn is_staged(&self, file: &StagedFile) -> Result<bool> {
        let Multipart { key, id, .. } = upload_of(file)?;
        Ok(!self.is_in_doubt(file)? && self.has_parts(key, id)?.is_some())
    }

    fn is_void(&self, files: &[StagedFile]) -> Result<bool> {
        let Some((first, others)) = files.split_first() else { return Ok(false) };
        others
            .iter()
            .try_fold(self.is_dropped(first)?, |all, file| Ok(all && (self.is_staged(file)? || self.is_dropped(file)?)))
    }

    fn publish(&self, files: &[StagedFile], folder: Option<u128>, may_number: bool) -> Result<Vec<usize>> {
        // Numbered files appear in their order, and so do those of one name.
        let names: HashSet<&[u8]> = files.iter().filter(|file| file.replace).map(|file| &*file.name).collect();
        let concurrency = if names.len() == files.len() { self.concurrency } else { 1 };
        let complete = |file: &StagedFile| self.complete(file, folder, may_number);
        let (mut landed, mut lost) = (Vec::new(), Vec::new());
        for (index, (file, has_landed)) in files.iter().zip(side_by_side(concurrency, files, complete)).enumerate() {
            let has_landed = has_landed.map_or_else(|| complete(file), Ok)?;
            if index == 0 && !has_landed && self.is_void(files)? {
                return Err(self.written_again(file));
            }
            if has_landed || self.publish_spare(file, folder)? { landed.push(file) } else { lost.push(index) }
        }
        if !lost.is_empty() {
            self.note_landed(&landed)?;
            let cause = "a lifecycle rule aborted it, the server crashed or refused it, or the object was taken";
            self.client.require_voucher(&Vec::from_iter(lost.iter().map(|&index| &files[index])), folder, cause)?;
        }
        self.forget(landed.iter().map(|file| &*file.staged)).map(|()| lost)
    }

    fn publish_markers(&self, markers: &[StagedFile], folder: Option<u128>) -> Result<Vec<usize>> {
        let markers: Vec<StagedFile> =
            markers.iter().map(|marker| self.renewed(marker, marker.text.as_bytes())).collect::<Result<_>>()?;
        self.publish(&markers, folder, false).map_err(|error| {
            let refused = markers.iter().find(|marker| self.is_refused(marker).unwrap_or(false));
            refused.map_or(error, |marker| self.written_again(marker))
        })
    }

    fn discard(&self, staged: &str) -> Result<()> {
        self.noted(staged)?.map_or(Ok(()), |upload| self.abort(&upload))?;
        self.forget([staged])
    }

    fn discard_stale(&self, _spared: Option<&str>) -> Result<()> {
        for (key, upload) in self.runtime.block_on(self.owner.state.all(KeyRange::prefix(UPLOADS)))? {
            // The scope may have been another sink's, under an earlier name.
            let staged = String::from_utf8_lossy(&key[UPLOADS.len()..]);
            if staged
                .split('-')
                .nth(2)
                .and_then(|epoch| epoch.parse().ok())
                .is_some_and(|it: u64| it <= self.owner.epoch)
            {
                self.abort(&decode(&upload)?)?;
                self.forget([&*staged])?;
            }
        }
        self.runtime.block_on(spares::remove_all(&self.owner.state))
    }
}

/// Gives the part's ETag.
async fn send_part(client: Arc<Client<S3>>, upload: Arc<Multipart>, number: usize, body: Bytes) -> Result<String> {
    let (number, md5) = (number.to_string(), content_md5(&body));
    let (query, headers) = (&[("partNumber", &*number), ("uploadId", &*upload.id)], &[("content-md5", &*md5)]);
    let request = Request { method: Method::PUT, key: &upload.key, query, headers, body, is_once: false };
    client.send(&request).await??.header(ETAG).map(str::to_owned).ok_or_else(|| odd_reply("a part has no ETag"))
}

fn is_missing_upload(refusal: &Refusal) -> bool {
    refusal.code == "NoSuchUpload"
}
