//! A consumer that is given its partitions and offsets, and joins no group. It is used only for as long as all that it has
//! given succeeds: a job that must read something again starts another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Offset};
use tidepoll_base::error::{Error, Result};
use tidepoll_record::DocumentBuilder;
use tokio::sync::Notify;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::client::{Cluster, Consumer, Handle, code_of, may_pass, share};
use super::offsets::{Offsets, Witness};
use super::records::{ChunkOffsets, Decoder, witness};
use super::topic::{self, Survey};
use crate::connector::queue::payload;
use crate::connector::source::{Chunk, Partition, Read};

/// An event that is no message can hide the messages behind it from the client's signal.
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub struct Fetcher {
    pub client: Arc<Handle<Consumer>>,
    cluster: Arc<Cluster>,
    arrived: Arc<Notify>,
    /// Past all that it has given.
    pub offsets: Offsets,
    goals: BTreeMap<i32, Goal>,
    /// The message that ended the last chunk, since it did not belong in it.
    pending: Option<OwnedMessage>,
    stop: Option<Stop>,
    /// Whether a partition has come to its end since the offsets were last squared with the client's.
    has_met_end: bool,
}

/// How far a partition must be read before a poll may end.
struct Goal {
    end: i64,
    /// The client has seen the partition's end since `end` was set. Its last offsets may hold no message.
    is_reached: bool,
    /// What the first message must be, if it is still there.
    expected: Option<Witness>,
}

#[derive(Clone, Copy)]
pub enum Stop {
    Failed(Code),
    /// This partition has another message where the job's last one was.
    Differs(i32, i64),
}

/// Messages of one partition, which are all deletes or none.
#[derive(Default)]
struct Run {
    records: DocumentBuilder,
    messages: Vec<Witness>,
    kind: (i32, bool),
}

enum Taken {
    Yes,
    /// It must wait for the next read.
    Later,
    Bad(Box<Read>),
}

impl Fetcher {
    pub fn start(
        cluster: &Arc<Cluster>,
        settings: &[(&str, &str)],
        (offsets, survey): (Offsets, &Survey),
        wake: Option<Arc<Notify>>,
    ) -> Result<Self> {
        let (mut client, arrived) = (cluster.connect::<Consumer>(settings)?, Arc::new(Notify::new()));
        let signals: Vec<_> = wake.into_iter().chain([Arc::clone(&arrived)]).collect();
        client.set_nonempty_callback(move || signals.iter().for_each(|signal| signal.notify_one()));
        let (client, mut goals, mut starts) = (share(client), BTreeMap::new(), Vec::new());
        for (partition, place) in &offsets.places {
            let Some(span) = survey.spans.get(partition) else { continue };
            let expected = place.last.filter(|last| span.contains(&last.offset));
            starts.push((*partition, Offset::Offset(expected.map_or(place.next, |last| last.offset))));
            goals.insert(*partition, Goal { end: span.end, is_reached: false, expected });
        }
        let assigned = topic::list(&cluster.topic, starts.into_iter()).and_then(|starts| client.assign(&starts));
        assigned.map_err(|error| cluster.failure(&**client, code_of(&error)))?;
        let cluster = Arc::clone(cluster);
        Ok(Self { client, cluster, arrived, offsets, goals, pending: None, stop: None, has_met_end: false })
    }

    pub fn aim_at(&mut self, survey: &Survey) {
        for (partition, goal) in &mut self.goals {
            if let Some(span) = survey.spans.get(partition).filter(|span| span.end > goal.end) {
                (goal.end, goal.is_reached) = (span.end, false);
            }
        }
    }

    fn is_behind(&self, partition: i32) -> bool {
        let (Some(goal), Some(place)) = (self.goals.get(&partition), self.offsets.places.get(&partition)) else {
            return false;
        };
        !goal.is_reached && (place.next < goal.end || goal.expected.is_some())
    }

    pub fn has_caught_up(&self) -> bool {
        !self.goals.keys().any(|partition| self.is_behind(*partition))
    }

    /// Returns when there may be something to take.
    pub async fn wait(&self) {
        let _ = tokio::time::timeout(LOOK_EVERY, self.arrived.notified()).await;
    }

    /// The next of what has arrived. It never waits. Unless it `goes_on`, it takes nothing more once it has caught up.
    pub fn take(&mut self, decoder: &Decoder, goes_on: bool) -> Result<Option<Read>, Stop> {
        let is_wanted = goes_on || !self.has_caught_up();
        let (client, mut run) = (Arc::clone(&self.client), Run::default());
        if let Some(message) = self.pending.take()
            && let Taken::Bad(bad) = self.add(&message, decoder, &mut run)
        {
            return Ok(Some(*bad));
        }
        while is_wanted && self.stop.is_none() && !run.records.is_full() {
            match client.poll(Duration::ZERO) {
                None => break,
                Some(Ok(message)) => match self.add(&message, decoder, &mut run) {
                    Taken::Yes => {}
                    Taken::Bad(bad) => return Ok(Some(*bad)),
                    Taken::Later => {
                        self.pending = Some(message.detach());
                        break;
                    }
                },
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    self.goals.entry(partition).and_modify(|goal| goal.is_reached = true);
                    self.has_met_end = true;
                }
                Some(Err(error)) if is_harmless(code_of(&error)) => {}
                Some(Err(error)) => self.stop = Some(Stop::Failed(code_of(&error))),
            }
        }
        if !run.messages.is_empty() {
            return Ok(Some(self.chunk(run, decoder)));
        }
        self.stop.map_or_else(|| Ok(self.pass_markers()), Err)
    }

    fn add(&mut self, message: &impl Message, decoder: &Decoder, run: &mut Run) -> Taken {
        let (partition, seen) = (message.partition(), witness(message));
        let kind = (partition, message.payload().is_none());
        if run.messages.is_empty() {
            let expected = self.goals.get_mut(&partition).and_then(|goal| goal.expected.take());
            if expected.is_some_and(|expected| expected.offset == seen.offset && expected != seen) {
                self.stop = Some(Stop::Differs(partition, seen.offset));
            }
            if self.offsets.places.get(&partition).is_none_or(|place| seen.offset < place.next) {
                return Taken::Yes;
            }
        } else if kind != run.kind || run.messages.last().is_some_and(|last| seen.offset <= last.offset) {
            return Taken::Later;
        }
        match decoder.record(message) {
            Ok(record) => {
                run.records.push(&record);
                run.messages.push(seen);
                run.kind = kind;
                Taken::Yes
            }
            Err(_) if !run.messages.is_empty() => Taken::Later,
            Err(error) => Taken::Bad(Box::new(self.bad(message, seen, error))),
        }
    }

    fn bad(&mut self, message: &impl Message, seen: Witness, error: Error) -> Read {
        self.offsets.places.insert(message.partition(), seen.into());
        let error = error.at(format!("partition {}, offset {}", message.partition(), seen.offset));
        let (topic, bytes) = (&self.cluster.topic, message.payload().or(message.key()).unwrap_or_default());
        payload::bad(topic, topic.to_string(), bytes, error, self.offsets.progress())
    }

    fn chunk(&mut self, run: Run, decoder: &Decoder) -> Read {
        let (Run { records, messages, kind: (number, is_deletes) }, origin) = (run, Arc::clone(&self.cluster.topic));
        self.offsets.places.extend(messages.last().map(|last| (number, (*last).into())));
        let all = self.goals.keys().map(|partition| (*partition, self.is_behind(*partition))).collect();
        let stream = xxh3_128_with_seed(origin.as_bytes(), number.cast_unsigned().into());
        let (others, partition) = (self.offsets.clone(), Partition { number, all });
        let batch = records.finish().with_source_table(decoder.key_into.clone());
        let batch = Arc::new(if is_deletes { batch.into_deletes() } else { batch });
        Read::Records(Chunk {
            batch,
            origin,
            positions: Arc::new(ChunkOffsets { others, partition, stream, messages }),
        })
    }

    /// The marker that ends a transaction has an offset and is no message. Were the job to stay before it, it would
    /// take it for a lost one once the broker has dropped it. Every message that the client has given is in `offsets` by now.
    fn pass_markers(&mut self) -> Option<Read> {
        let positions = std::mem::take(&mut self.has_met_end).then(|| self.client.position().ok())??;
        let mut has_moved = false;
        for element in positions.elements() {
            if let (Offset::Offset(next), Some(place)) =
                (element.offset(), self.offsets.places.get_mut(&element.partition()))
                && next > place.next
            {
                (place.next, has_moved) = (next, true);
            }
        }
        has_moved.then(|| Read::Progress(self.offsets.progress()))
    }
}

/// The group is only told of offsets, so its troubles stop nothing. Any other error may stand for messages that were passed over.
fn is_harmless(code: Code) -> bool {
    may_pass(code)
        || matches!(
            code,
            Code::GroupAuthorizationFailed
                | Code::CoordinatorNotAvailable
                | Code::CoordinatorLoadInProgress
                | Code::NotCoordinator
        )
}
