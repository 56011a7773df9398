//! Loads the ledger of a large folder while the folder is being listed.

use std::panic::resume_unwind;
use std::thread::{self, ScopedJoinHandle};

use tidepoll_base::error::Result;
use tidepoll_volume::Meta;

/// A listing with fewer files is not worth a thread.
const LEAST_FILES: usize = 1000;
/// With this many files in hand, the listing waits.
const MOST_FILES: usize = 30_000;

/// Gives each file that `list` finds to `each`, in order, with what `load` gives. Nothing is loaded if there is no file.
pub fn list_and_load<Listed, Loaded: Send>(
    list: impl FnOnce(&mut dyn FnMut(&[u8], Meta) -> Result<()>) -> Result<Listed>,
    load: impl Fn() -> Result<Loaded> + Sync,
    mut each: impl FnMut(&mut Loaded, &[u8], Meta) -> Result<()>,
) -> Result<(Listed, Option<Loaded>)> {
    thread::scope(|threads| {
        let (mut early, mut loading, mut loaded) = (Vec::<(Vec<u8>, Meta)>::new(), None, None);
        let finish = |loading: Option<ScopedJoinHandle<'_, Result<Loaded>>>| match loading {
            Some(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
            None => load(),
        };
        let listed = list(&mut |file, meta| {
            if let Some(loaded) = &mut loaded {
                return each(loaded, file, meta);
            }
            early.push((file.to_vec(), meta));
            if early.len() == LEAST_FILES {
                loading = thread::Builder::new().spawn_scoped(threads, &load).ok();
            } else if early.len() >= MOST_FILES || loading.as_ref().is_some_and(ScopedJoinHandle::is_finished) {
                let loaded = loaded.insert(finish(loading.take())?);
                std::mem::take(&mut early).into_iter().try_for_each(|(file, meta)| each(loaded, &file, meta))?;
            }
            Ok(())
        })?;
        if !early.is_empty() {
            let loaded = loaded.insert(finish(loading)?);
            early.into_iter().try_for_each(|(file, meta)| each(loaded, &file, meta))?;
        }
        Ok((listed, loaded))
    })
}
