//! Wakes a job when its local folder changes. The schedule remains the safety net, so a watch that
//! fails costs only time.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use notify::event::{AccessKind, AccessMode, CreateKind, ModifyKind, RenameMode};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tidepoll_volume::path;
use tokio::sync::Notify;

use super::folder::Folder;
use super::rules::SkipReason;

pub struct Watch {
    folder: Arc<Folder>,
    recursive: bool,
    wake: Arc<Notify>,
    /// The identity of the folder that is watched, and its watcher.
    armed: Option<(u128, RecommendedWatcher)>,
    warned: bool,
}

impl Watch {
    pub fn new(folder: Arc<Folder>, recursive: bool, wake: Arc<Notify>) -> Self {
        Self { folder, recursive, wake, armed: None, warned: false }
    }

    /// Called before each listing, since the folder may have been made or replaced. Blocks.
    pub fn arm(&mut self) {
        let Ok(Some(identity)) = self.folder.volume.identity() else { return };
        if self.armed.as_ref().is_some_and(|(watched, _)| *watched == identity) {
            return;
        }
        match self.start() {
            Ok(watcher) => (self.armed, self.warned) = (Some((identity, watcher)), false),
            Err(_) if std::mem::replace(&mut self.warned, true) => {}
            Err(error) => tracing::warn!(
                "cannot watch {}, so it is polled only on its schedule: {error}; see the fs.inotify limits in sysctl",
                self.folder.volume.location()
            ),
        }
    }

    fn start(&self) -> notify::Result<RecommendedWatcher> {
        let (folder, wake) = (Arc::clone(&self.folder), Arc::clone(&self.wake));
        let handler = move |event: notify::Result<Event>| {
            if event.is_err() || event.is_ok_and(|event| matters(&folder, &event)) {
                wake.notify_one();
            }
        };
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let mut watcher =
            RecommendedWatcher::new(handler, Config::default().with_event_kinds(kinds).with_follow_symlinks(false))?;
        let depth = if self.recursive { RecursiveMode::Recursive } else { RecursiveMode::NonRecursive };
        watcher.watch(Path::new(OsStr::from_bytes(self.folder.volume.root())), depth)?;
        Ok(watcher)
    }
}

fn matters(folder: &Folder, event: &Event) -> bool {
    // With nothing else to hold it back, a file must not be read before its writer has closed it.
    let eager = folder.settle.is_zero() && folder.rules.marker.is_none();
    let may_be_new = match event.kind {
        EventKind::Modify(ModifyKind::Name(RenameMode::From | RenameMode::Both)) | EventKind::Remove(_) => false,
        EventKind::Create(CreateKind::File) => !eager,
        EventKind::Modify(ModifyKind::Data(_)) => folder.append,
        EventKind::Access(kind) => kind == AccessKind::Close(AccessMode::Write),
        _ => true,
    };
    let wanted = |file: &Path| {
        let inside = path::strip_folder(file.as_os_str().as_bytes(), folder.volume.root());
        let refusal = inside.and_then(|file| folder.rules.refuse_path(file));
        matches!(refusal, None | Some(SkipReason::Marker))
            || (refusal == Some(SkipReason::NotIncluded) && file.is_dir())
    };
    event.need_rescan() || (may_be_new && event.paths.iter().any(|file| wanted(file)))
}
