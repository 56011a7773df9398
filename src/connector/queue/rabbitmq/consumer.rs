//! A subscription to a queue. The server gives at most a *window* of messages that are not acknowledged.
//!
//! amqprs ends the connection at a message whose properties are not UTF-8, and that looks like a *cut* in the network. Each cut sends
//! the whole window back, which a quorum queue would soon drop. So after a few cuts the window is one message, until it is past those.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use amqprs::channel::{
    BasicAckArguments, BasicCancelArguments, BasicConsumeArguments, BasicQosArguments, ConsumerMessage,
};
use tidepoll_base::error::{Class, Result};
use tokio::sync::{Notify, mpsc};

use super::delivery::Delivery;
use super::link::Link;

/// The server counts messages and not bytes, so the window stays small until their size is known.
pub const FIRST_WINDOW: u16 = 100;
const LARGEST_WINDOW: u16 = 8192;
const WINDOW_BYTES: usize = 8 << 20;
/// After this many cuts among the same messages, they are taken one at a time.
const CAREFUL_CUTS: u8 = 2;
/// After this many, the first message is taken to be the cause, and is left alone.
pub const MOST_CUTS: u8 = CAREFUL_CUTS + 3;
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// Tells a read that waits, and the daemon, that a message has come.
struct Signal {
    arrived: Notify,
    wake: Option<Arc<Notify>>,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.arrived.notify_one();
        self.wake.iter().for_each(|wake| wake.notify_one());
    }
}

pub struct Consumer {
    pub link: Link,
    queue: Arc<str>,
    wants_headers: bool,
    signal: Arc<Signal>,
    /// Its tag, and what it is given.
    subscription: Option<(String, mpsc::UnboundedReceiver<ConsumerMessage>)>,
    window: u16,
    /// The tag of the last delivery before the window. Tags count the channel's deliveries, from 1.
    window_after: u64,
    last_tag: u64,
    /// The sizes of the messages in the window.
    sizes: VecDeque<usize>,
    /// How many messages wait in the queue, as last heard.
    pub ready: u32,
    /// Of earlier connections.
    cuts: u8,
}

impl Consumer {
    /// `subscribe` comes next.
    pub fn new(
        link: Link,
        (queue, window): (&Arc<str>, u16),
        wants_headers: bool,
        wake: Option<Arc<Notify>>,
        cuts: u8,
    ) -> Self {
        Self {
            link,
            queue: Arc::clone(queue),
            wants_headers,
            signal: Arc::new(Signal { arrived: Notify::new(), wake }),
            subscription: None,
            window: if cuts < CAREFUL_CUTS { window } else { 1 },
            window_after: 0,
            last_tag: 0,
            sizes: VecDeque::new(),
            ready: 0,
            cuts,
        }
    }

    /// How many connections, with this one, were cut since the job last had a new message or an empty queue.
    pub fn cuts(&self) -> u8 {
        self.cuts + u8::from(self.link.is_cut())
    }

    pub async fn subscribe(&mut self) -> Result<()> {
        let (limit, arguments) =
            (BasicQosArguments::new(0, self.window, false), BasicConsumeArguments::new(&self.queue, ""));
        let subscribed = self.link.call(|channel| async move {
            channel.basic_qos(limit).await?;
            channel.basic_consume_rx(arguments).await
        });
        (self.subscription, self.window_after) = (Some(subscribed.await?), self.last_tag);
        self.sizes.clear();
        // Nothing signals what comes before the first look.
        self.signal.wake.iter().for_each(|wake| wake.notify_one());
        Ok(())
    }

    pub fn is_usable(&self) -> bool {
        self.subscription.is_some() && self.link.is_open()
    }

    /// Whether nothing more will come before something is acknowledged.
    pub fn is_full(&self) -> bool {
        self.last_tag - self.window_after >= u64::from(self.window)
    }

    /// All that has come. The next message after those is signalled.
    pub fn take(&mut self) -> Result<Vec<Delivery>> {
        let Some((_, receiver)) = &mut self.subscription else { return Err(self.link.lost()) };
        let (waker, mut deliveries) = (Waker::from(Arc::clone(&self.signal)), Vec::new());
        loop {
            let next = match receiver.try_recv() {
                Ok(message) => Poll::Ready(Some(message)),
                Err(_) => receiver.poll_recv(&mut Context::from_waker(&waker)),
            };
            let Poll::Ready(message) = next else { return Ok(deliveries) };
            let delivery = message.and_then(|message| Delivery::new(message, self.wants_headers));
            let Some(delivery) = delivery.filter(|delivery| delivery.tag == self.last_tag + 1) else {
                self.subscription = None;
                return Err(self.link.lost());
            };
            // Another queue may hold messages that were copied from a stream. Only a stream never gives one as a repeat.
            if delivery.is_from_stream && delivery.tag == 1 && !delivery.is_repeat {
                self.subscription = None;
                let error =
                    self.link.server.error(Class::NeedsPerson, "it is a stream, which keeps no place for a reader");
                return Err(error.with_help("read a classic or a quorum queue"));
            }
            self.last_tag = delivery.tag;
            self.cuts = if delivery.is_repeat { self.cuts.min(CAREFUL_CUTS) } else { 0 };
            self.sizes.push_back(delivery.message.body.len());
            deliveries.push(delivery);
        }
    }

    /// As `take`, but empty only if the window is full or the queue has no more.
    pub async fn next(&mut self) -> Result<Vec<Delivery>> {
        let (began, mut times_empty) = (Instant::now(), 0);
        loop {
            let deliveries = self.take()?;
            if times_empty == 2 && !self.is_full() {
                self.cuts = 0;
            }
            // The first answer can overtake messages that have left the queue. The second cannot.
            if !deliveries.is_empty() || self.is_full() || times_empty == 2 {
                return Ok(deliveries);
            }
            if began.elapsed() >= self.link.server.timeout {
                let error = self.link.server.error(Class::Outage, "it has messages, and gives this job none");
                return Err(error.with_help("another consumer may be its single active one"));
            }
            self.ready = self.link.ready_messages(&self.queue).await?;
            times_empty = if self.ready == 0 { times_empty + 1 } else { 0 };
            if self.ready > 0 {
                let _ = tokio::time::timeout(LOOK_EVERY, self.signal.arrived.notified()).await;
            }
        }
    }

    /// Comes before `acknowledge`: chooses the next window by the size of the messages. Gives the most messages that the
    /// channel can hold once all up to `tag` are acknowledged.
    pub async fn resize(&mut self, tag: u64) -> Result<u16> {
        let fitting = WINDOW_BYTES * self.sizes.len() / self.sizes.iter().sum::<usize>().max(1);
        let largest = if self.cuts < CAREFUL_CUTS { LARGEST_WINDOW } else { 1 };
        let fitting = u16::try_from(fitting).unwrap_or(u16::MAX).clamp(1, largest);
        // A new window needs a new subscription. While the old is full, no message is on its way to it.
        let resizes = self.is_full() && (fitting / 2 >= self.window || fitting <= self.window / 2);
        if let Some((name, _)) = self.subscription.take_if(|_| resizes) {
            let arguments = BasicCancelArguments::new(&name);
            self.link.call(|channel| async move { channel.basic_cancel(arguments).await }).await?;
            (self.window, self.window_after) = (fitting, self.last_tag);
            self.sizes.clear();
        }
        Ok(u16::try_from(self.window_after.saturating_sub(tag) + u64::from(self.window)).unwrap_or(u16::MAX))
    }

    /// Acknowledges all up to `tag`, and waits until the server has seen that.
    pub async fn acknowledge(&mut self, tag: u64) -> Result<()> {
        self.link.call(|channel| async move { channel.basic_ack(BasicAckArguments::new(tag, true)).await }).await?;
        self.sizes.drain(..(tag.saturating_sub(self.window_after) as usize).min(self.sizes.len()));
        self.window_after = self.window_after.max(tag);
        self.ready = self.link.ready_messages(&self.queue).await?;
        if self.subscription.is_none() { self.subscribe().await } else { Ok(()) }
    }
}
