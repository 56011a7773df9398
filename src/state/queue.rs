//! The built-in queues: shared logs under `queue/`, and who reads them.
//!
//! A message is removed only once every subscriber has noted that it has it, and never while there is none.
//!
//! | Key | Value |
//! |---|---|
//! | `queue/log/QUEUE/` | How many messages were ever appended |
//! | `queue/log/QUEUE/` + number | The block that ends with that message |
//! | `queue/trimmed/QUEUE` | The last message that was removed |
//! | `queue/reader/QUEUE/JOB` | The last message that the job has, once it has polled |
//! | `queue/job/JOB` | The queue that the job reads |
//! | `queue/end/JOB` | For a broker's queue: the last message that the job has heard of |

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Description, Record};
use tidepoll_store::codec::{decode, numbered, trailing_number};
use tidepoll_store::{Append, Durability, KeyRange, Scope, Txn, listeners};
use tokio::sync::Notify;

/// Starts the name of a queue whose messages a broker holds. Only its subscribers are kept here.
const BROKER_PREFIX: &str = "nats:";

/// In the scope of a source that needs no `Subscription`: how many messages wait for it, as last heard.
pub const WAITING: &[u8] = b"messages waiting";

/// `state` is the source's scope.
pub async fn note_waiting(state: &Scope, count: u64) -> Result<()> {
    if state.load(WAITING).await? == Some(count) {
        return Ok(());
    }
    let mut txn = Txn::default();
    txn.save(WAITING, &count);
    state.commit(txn, Durability::Logged).await
}

fn log_key(queue: &str) -> Vec<u8> {
    format!("queue/log/{queue}/").into()
}

fn trimmed_key(queue: &str) -> Vec<u8> {
    format!("queue/trimmed/{queue}").into()
}

fn reader_key(queue: &str, job: &str) -> Vec<u8> {
    format!("queue/reader/{queue}/{job}").into()
}

fn job_key(job: &str) -> Vec<u8> {
    format!("queue/job/{job}").into()
}

fn end_key(job: &str) -> Vec<u8> {
    format!("queue/end/{job}").into()
}

/// Wakes `wake` whenever this process has appended to `queue`.
pub fn listen(queue: &str, wake: &Arc<Notify>) {
    listeners::add(log_key(queue), wake);
}

/// Messages on their way into a queue. A block is a line for each: its headers as a JSON object, if it has
/// any, then a NUL, then its record as JSON. JSON never holds a NUL. A record with a `Description` goes on with a NUL
/// and that, or `=` for the block's last one, and then a NUL and a column for each of its JSON nulls.
#[derive(Default)]
pub struct BlockWriter {
    text: Vec<u8>,
    messages: u64,
    described_last: String,
}

impl BlockWriter {
    /// `described` is the description of its batch, and the same as JSON.
    pub fn push(&mut self, headers: &str, record: Record<'_>, described: Option<&(Description, String)>) {
        self.text.extend_from_slice(headers.as_bytes());
        self.text.push(0);
        record.write_json(&mut self.text);
        if let Some((description, json)) = described {
            self.text.push(0);
            if *json == self.described_last {
                self.text.push(b'=');
            } else {
                self.text.extend_from_slice(json.as_bytes());
                self.described_last.clone_from(json);
            }
            description.json_nulls(record).for_each(|column| self.text.extend(format!("\0{column}").bytes()));
        }
        self.text.push(b'\n');
        self.messages += 1;
    }

    pub fn size_bytes(&self) -> usize {
        self.text.len()
    }

    pub fn append_to(self, queue: &str, txn: &mut Txn) {
        if self.messages > 0 {
            txn.append(Append { log: log_key(queue), items: self.messages, value: self.text });
        }
    }
}

pub struct Block {
    first: u64,
    text: String,
}

pub struct Message<'a> {
    pub number: u64,
    /// A JSON object, or empty.
    pub headers: &'a str,
    pub record: &'a str,
    /// A `Description` as JSON, or empty.
    pub description: &'a str,
    /// What `Description::json_nulls` gave.
    pub json_nulls: Vec<usize>,
}

impl Block {
    fn read(key: &[u8], value: Vec<u8>) -> Result<Self> {
        let count = memchr::memchr_iter(b'\n', &value).count() as u64;
        match (trailing_number(key)?.checked_sub(count), String::from_utf8(value)) {
            (Some(before), Ok(text)) if text.ends_with('\n') => Ok(Self { first: before + 1, text }),
            _ => Err(Error::needs_person("a block of the queue is damaged")
                .with_help("restore the state from a backup, or move past the block with `tidepoll watermark reset`")),
        }
    }

    pub fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        let mut described_last = "";
        self.text.split_terminator('\n').zip(self.first..).map(move |(line, number)| {
            let (headers, rest) = line.split_once('\0').unwrap_or(("", line));
            let mut parts = rest.split('\0');
            let record = parts.next().unwrap_or_default();
            let description = parts.next().map_or("", |description| {
                if description != "=" {
                    described_last = description;
                }
                described_last
            });
            Message { number, headers, record, description, json_nulls: parts.flat_map(str::parse).collect() }
        })
    }
}

/// One job's hold on one queue.
#[derive(Clone)]
pub struct Subscription {
    shared: Scope,
    queue: String,
    job: String,
}

impl Subscription {
    pub fn built_in(state: &Scope, queue: &str, job: &str) -> Self {
        Self { shared: state.shared(), queue: queue.into(), job: job.into() }
    }

    pub fn at_broker(state: &Scope, queue: &str, job: &str) -> Self {
        Self::built_in(state, &format!("{BROKER_PREFIX}{queue}"), job)
    }

    async fn of(root: &Scope, job: &str) -> Result<Option<Self>> {
        Ok(root.load::<String>(&job_key(job)).await?.map(|queue| Self::built_in(root, &queue, job)))
    }

    /// Starts it, unless the job has one. A job whose `queue` was changed by mistake thus keeps its old one.
    pub async fn offer(&self) -> Result<()> {
        match Self::of(&self.shared, &self.job).await? {
            Some(_) => Ok(()),
            None => self.claim().await,
        }
    }

    /// Starts it, in place of any other that the job has.
    pub async fn claim(&self) -> Result<()> {
        let mut txn = Txn::default();
        match Self::of(&self.shared, &self.job).await? {
            Some(old) if old.queue == self.queue => return Ok(()),
            Some(old) => old.end_in(&mut txn),
            None => {}
        }
        self.start_in(None, &mut txn);
        self.shared.commit(txn, Durability::Logged).await
    }

    fn start_in(&self, position: Option<u64>, txn: &mut Txn) {
        txn.save(job_key(&self.job), &self.queue);
        txn.save(reader_key(&self.queue, &self.job), &position);
    }

    fn end_in(&self, txn: &mut Txn) {
        txn.delete(job_key(&self.job));
        txn.delete(reader_key(&self.queue, &self.job));
        txn.delete(end_key(&self.job));
    }

    async fn position(&self) -> Result<Option<u64>> {
        Ok(self.shared.load::<Option<u64>>(&reader_key(&self.queue, &self.job)).await?.flatten())
    }

    /// The job durably has every message up to `position`.
    pub async fn note(&self, position: u64) -> Result<()> {
        if self.position().await? == Some(position) {
            return Ok(());
        }
        let mut txn = Txn::default();
        self.start_in(Some(position), &mut txn);
        self.shared.commit(txn, Durability::Logged).await
    }

    /// The broker's queue reaches up to `end`.
    pub async fn note_end(&self, end: u64) -> Result<()> {
        let mut txn = Txn::default();
        txn.put(end_key(&self.job), end.to_be_bytes());
        self.shared.commit(txn, Durability::Logged).await
    }

    /// The last message that every subscriber has. `None` while one of them has never polled.
    pub async fn slowest(&self) -> Result<Option<u64>> {
        let readers = self.shared.all(KeyRange::prefix(reader_key(&self.queue, ""))).await?;
        let positions: Vec<Option<u64>> = readers.iter().map(|(_, value)| decode(value)).collect::<Result<_>>()?;
        Ok(positions.into_iter().min().flatten())
    }

    /// The last message that was removed, and the last that was appended.
    pub async fn span(&self) -> Result<(u64, u64)> {
        let values = self.shared.get_many([trimmed_key(&self.queue), log_key(&self.queue)]).await?;
        let number = |index: usize| values[index].as_deref().map_or(Ok(0), trailing_number);
        Ok((number(0)?, number(1)?))
    }

    /// The next few blocks that hold messages after `position`. The first may start before that.
    pub async fn blocks_after(&self, position: u64) -> Result<Vec<Block>> {
        let log = log_key(&self.queue);
        let range = KeyRange::prefix(log.clone()).after(&numbered(&log, position));
        self.shared.scan(&range, 1024).await?.into_iter().map(|(key, value)| Block::read(&key, value)).collect()
    }

    /// Removes the blocks that every subscriber has.
    pub async fn trim(&self) -> Result<()> {
        let (trimmed, _) = self.span().await?;
        let Some(slowest) = self.slowest().await?.filter(|slowest| *slowest > trimmed) else { return Ok(()) };
        let (log, mut txn) = (log_key(&self.queue), Txn::default());
        txn.clear(KeyRange::new(numbered(&log, trimmed + 1), numbered(&log, slowest + 1)));
        txn.put(trimmed_key(&self.queue), slowest.to_be_bytes());
        self.shared.commit(txn, Durability::Logged).await
    }
}

/// The name under which one of a job's sources subscribes, as if it were a job. No job's name has a slash.
pub fn subscriber(job: &str, source: &str) -> String {
    if source.is_empty() { job.to_owned() } else { format!("{job}/{source}") }
}

/// The job of a `subscriber`.
pub fn job_of(subscriber: &str) -> &str {
    subscriber.split_once('/').map_or(subscriber, |(job, _)| job)
}

/// A `subscriber` as `watermark reset` takes it.
pub fn as_arguments(subscriber: &str) -> String {
    subscriber.replacen('/', " --source ", 1)
}

/// The named sources of `job` that have a subscription.
pub async fn subscribed_sources(root: &Scope, job: &str) -> Result<Vec<String>> {
    let own = root.nested(&job_key(&format!("{job}/"))).all(KeyRange::prefix([])).await?;
    Ok(own.iter().map(|(source, _)| String::from_utf8_lossy(source).into_owned()).collect())
}

/// Adds to `txn`, for the root scope, what moves the subscriptions of all `job`'s sources to `new_name`, or ends them.
pub async fn move_subscriptions(root: &Scope, job: &str, new_name: Option<&str>, txn: &mut Txn) -> Result<()> {
    for source in subscribed_sources(root, job).await? {
        let renamed = new_name.map(|name| subscriber(name, &source));
        move_subscription(root, &subscriber(job, &source), renamed.as_deref(), txn).await?;
    }
    move_subscription(root, job, new_name, txn).await
}

/// The same for one subscriber.
pub async fn move_subscription(root: &Scope, job: &str, new_name: Option<&str>, txn: &mut Txn) -> Result<()> {
    // The new name may have subscribed when it was loaded.
    if let Some(name) = new_name
        && let Some(replaced) = Subscription::of(root, name).await?
    {
        replaced.end_in(txn);
    }
    let Some(old) = Subscription::of(root, job).await? else { return Ok(()) };
    old.end_in(txn);
    if let Some(name) = new_name {
        Subscription::built_in(root, &old.queue, name).start_in(old.position().await?, txn);
    }
    Ok(())
}

/// Adds to `txn`, for the root scope, that `job` is being reset: its queue keeps everything until it has polled.
pub async fn rewind(root: &Scope, job: &str, txn: &mut Txn) -> Result<()> {
    Subscription::of(root, job).await?.iter().for_each(|subscription| subscription.start_in(None, txn));
    Ok(())
}

/// How many messages of the queue that `job` reads still wait for it; for a broker's queue, as last
/// heard. `None` if it reads none.
pub async fn depth(root: &Scope, job: &str) -> Result<Option<u64>> {
    let Some(subscription) = Subscription::of(root, job).await? else { return Ok(None) };
    let position = subscription.position().await?;
    if subscription.queue.starts_with(BROKER_PREFIX) {
        let end = root.count(&end_key(job)).await?;
        return Ok(position.map(|position| end.saturating_sub(position)));
    }
    let (trimmed, end) = subscription.span().await?;
    Ok(Some(end.saturating_sub(position.unwrap_or(0).max(trimmed))))
}
