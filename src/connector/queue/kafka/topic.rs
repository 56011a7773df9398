//! What a cluster says of a topic: its partitions, and the offsets that they hold.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use tidepoll_base::error::{Class, Result};

use super::client::{Client, Cluster, Consumer, Handle, share};

pub struct Survey {
    /// Of the whole topic.
    pub partition_count: i32,
    /// The offsets that each of the job's partitions holds, as far as no transaction is open.
    pub spans: BTreeMap<i32, Range<i64>>,
}

pub struct Topic {
    pub cluster: Arc<Cluster>,
    /// `None` for all.
    chosen: Option<Vec<i32>>,
    /// It fetches nothing, so that no question waits behind a fetch.
    client: Option<Arc<Handle<Consumer>>>,
}

/// `None` if the topic does not exist.
pub async fn partition_count<C: Client>(cluster: &Arc<Cluster>, client: &Arc<Handle<C>>) -> Result<Option<i32>> {
    let topic = Arc::clone(&cluster.topic);
    let question = move |client: &C, patience: Duration| {
        let metadata = client.native().fetch_metadata(Some(&*topic), patience)?;
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        match found.error().map(Code::from) {
            None => Ok(i32::try_from(found.partitions().len()).ok().filter(|count| *count > 0)),
            Some(Code::UnknownTopicOrPartition) => Ok(None),
            Some(code) => Err(KafkaError::MetadataFetch(code)),
        }
    };
    cluster.ask(client, question).await
}

pub fn list(topic: &str, offsets: impl Iterator<Item = (i32, Offset)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(topic, partition).set_offset(offset)?;
    }
    Ok(list)
}

impl Topic {
    pub fn new(cluster: Arc<Cluster>, chosen: Option<Vec<i32>>) -> Self {
        Self { cluster, chosen, client: None }
    }

    fn client(&mut self) -> Result<Arc<Handle<Consumer>>> {
        let client = match self.client.take().filter(|client| !client.was_down()) {
            Some(client) => client,
            None => share(self.cluster.connect(&[])?),
        };
        Ok(Arc::clone(self.client.insert(client)))
    }

    pub async fn survey(&mut self) -> Result<Survey> {
        let survey = self.try_survey().await;
        // It remembers for a while that a topic was missing.
        self.client.take_if(|_| survey.is_err());
        survey
    }

    async fn try_survey(&mut self) -> Result<Survey> {
        let client = self.client()?;
        let count = partition_count(&self.cluster, &client).await?;
        let count = count.ok_or_else(|| self.cluster.failure(&**client, Code::UnknownTopic))?;
        let partitions = self.chosen.clone().unwrap_or_else(|| (0..count).collect());
        if let Some(missing) = partitions.iter().find(|partition| **partition >= count) {
            let cause = format!("it has no partition {missing}, but only 0 to {}", count - 1);
            return Err(self.cluster.error(Class::NeedsPerson, cause).with_help("correct `partitions`"));
        }
        let starts = self.offsets_at(&partitions, Offset::Beginning).await?;
        let ends = self.offsets_at(&partitions, Offset::End).await?;
        let span = |partition: &i32| Some((*partition, *starts.get(partition)?..*ends.get(partition)?));
        let spans = partitions.iter().map(span).collect::<Option<_>>();
        let spans = spans.ok_or_else(|| self.cluster.error(Class::Outage, "a partition did not tell its offsets"))?;
        Ok(Survey { partition_count: count, spans })
    }

    /// `time` is an end of the partitions, or milliseconds since 1970. It leaves out a partition with no message from then on.
    pub async fn offsets_at(&mut self, partitions: &[i32], time: Offset) -> Result<BTreeMap<i32, i64>> {
        let (client, topic, partitions) = (self.client()?, Arc::clone(&self.cluster.topic), partitions.to_vec());
        let question = move |client: &Consumer, patience: Duration| {
            let asked = list(&topic, partitions.iter().map(|partition| (*partition, time)))?;
            let (answer, mut offsets) = (client.offsets_for_times(asked, patience)?, BTreeMap::new());
            for element in answer.elements() {
                element.error()?;
                if let Offset::Offset(offset) = element.offset() {
                    offsets.insert(element.partition(), offset);
                }
            }
            Ok(offsets)
        };
        self.cluster.ask(&client, question).await
    }
}
