//! librdkafka's mock cluster, in this process. It keeps 5 MiB of a partition, and has no TLS, SASL or offsets by time.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::util::wait_until;

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Kafka {
    pub url: String,
    cluster: MockCluster<'static, DefaultProducerContext>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KafkaMessage {
    pub partition: i32,
    pub key: Option<Vec<u8>>,
    /// `None` for a tombstone.
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Vec<u8>)>,
}

impl Kafka {
    pub fn start() -> Self {
        let cluster = MockCluster::new(1).unwrap();
        Self { url: format!("kafka://{}", cluster.bootstrap_servers()), cluster }
    }

    pub fn with_topic(topic: &str, partitions: i32) -> Self {
        let kafka = Self::start();
        kafka.create(topic, partitions);
        kafka
    }

    pub fn create(&self, topic: &str, partitions: i32) {
        self.cluster.create_topic(topic, partitions, 1).unwrap();
    }

    /// The lines of a `[source]` or `[[sink]]` for this topic, starting with its `type`.
    pub fn keys(&self, topic: &str) -> String {
        format!("type = 'queue'\nurl = {:?}\nqueue = {topic:?}\n", self.url)
    }

    /// Drops and refuses connections, or takes them again. The messages stay.
    pub fn set_up(&self, is_up: bool) {
        if is_up { self.cluster.broker_up(1) } else { self.cluster.broker_down(1) }.unwrap();
    }

    /// Refuses the next requests to produce as too large.
    pub fn refuse_as_too_large(&self, requests: usize) {
        let errors = vec![RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE; requests];
        self.cluster.request_errors(RDKafkaApiKey::Produce, &errors);
    }

    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.cluster.bootstrap_servers());
        config
    }

    pub fn send(&self, topic: &str, partition: i32, values: impl IntoIterator<Item = impl Into<Vec<u8>>>) {
        let message = |value: Vec<u8>| KafkaMessage { partition, value: Some(value), ..KafkaMessage::default() };
        self.send_messages(topic, values.into_iter().map(Into::into).map(message));
    }

    pub fn send_messages(&self, topic: &str, messages: impl IntoIterator<Item = KafkaMessage>) {
        produce(&self.config().create().unwrap(), topic, messages);
    }

    /// The marker that ends it takes one more offset.
    pub fn send_in_transaction(&self, topic: &str, value: &str) {
        let producer: BaseProducer = self.config().set("transactional.id", "tests").create().unwrap();
        producer.init_transactions(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
        produce(&producer, topic, [KafkaMessage { value: Some(value.into()), ..KafkaMessage::default() }]);
        producer.commit_transaction(PATIENCE).unwrap();
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        let mut config = self.config();
        config.set("group.id", group).set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        config.set("fetch.wait.max.ms", "10").create().unwrap()
    }

    /// By partition and offset.
    pub fn messages(&self, topic: &str) -> Vec<KafkaMessage> {
        let consumer = self.consumer("tests");
        let all = partitions(&consumer, topic);
        consumer.assign(&all).unwrap();
        let (mut messages, mut ended) = (Vec::new(), 0);
        while ended < all.count() {
            let message = match consumer.poll(PATIENCE).expect("the end of a topic") {
                Err(KafkaError::PartitionEOF(_)) => {
                    ended += 1;
                    continue;
                }
                message => message.unwrap(),
            };
            let headers = message.headers().into_iter().flat_map(|headers| headers.iter());
            messages.push(KafkaMessage {
                partition: message.partition(),
                key: message.key().map(Vec::from),
                value: message.payload().map(Vec::from),
                headers: headers.map(|header| (header.key.into(), header.value.unwrap_or_default().into())).collect(),
            });
        }
        messages.sort_by_key(|message| message.partition);
        messages
    }

    /// For each partition, the next offset that `group` is known to want.
    pub fn committed(&self, topic: &str, group: &str) -> Vec<Option<i64>> {
        let consumer = self.consumer(group);
        let committed = consumer.committed_offsets(partitions(&consumer, topic), PATIENCE).unwrap();
        committed.elements().iter().map(|element| element.offset().to_raw().filter(|next| *next >= 0)).collect()
    }
}

fn produce(producer: &BaseProducer, topic: &str, messages: impl IntoIterator<Item = KafkaMessage>) {
    for message in messages {
        let mut record = BaseRecord::<[u8], [u8]>::to(topic).partition(message.partition);
        (record.key, record.payload) = (message.key.as_deref(), message.value.as_deref());
        let add = |all: OwnedHeaders, (key, value): &(String, Vec<u8>)| all.insert(Header { key, value: Some(value) });
        let headers = message.headers.iter().fold(OwnedHeaders::new(), add);
        producer.send(record.headers(headers)).map_err(|(error, _)| error).unwrap();
    }
    wait_until("Kafka to take the messages", || {
        producer.poll(Duration::from_millis(1));
        producer.in_flight_count() == 0
    });
}

/// Each at its beginning.
fn partitions(consumer: &BaseConsumer, topic: &str) -> TopicPartitionList {
    let (metadata, mut list) = (consumer.fetch_metadata(Some(topic), PATIENCE).unwrap(), TopicPartitionList::new());
    for partition in metadata.topics()[0].partitions() {
        list.add_partition_offset(topic, partition.id(), Offset::Beginning).unwrap();
    }
    list
}
