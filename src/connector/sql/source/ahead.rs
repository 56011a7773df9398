//! Reads a page on a connection of its own, so that the server works on two at once.

use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_database::{Database, Target};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::fetch::{Fetched, Stretch, fetch};
use super::layout::Layout;

pub struct Ahead {
    pub stretch: Stretch,
    task: AbortOnDropHandle<Result<(Fetched, usize)>>,
}

impl Ahead {
    /// A `page_size` is taken as a wish to spare the server.
    pub fn is_allowed(target: &Target, layout: &Layout) -> bool {
        target.allows_two_connections() && layout.is_unique && layout.settings.page_size.is_none()
    }

    pub fn start(target: &Target, layout: &Arc<Layout>, stretch: Stretch, mut page_rows: usize) -> Self {
        let (mut database, layout, own) = (Database::new(target.clone()), Arc::clone(layout), stretch.clone());
        let work = async move { Ok((fetch(&mut database, &layout, &own, &mut page_rows).await?, page_rows)) };
        Self { stretch, task: AbortOnDropHandle::new(tokio::spawn(work.in_current_span())) }
    }

    /// The page, and how many rows should make the next. `None` if it failed, as when the server allows no further
    /// connection: the caller then reads it alone.
    pub async fn finish(self) -> Option<(Fetched, usize)> {
        self.task.await.ok()?.ok()
    }
}
