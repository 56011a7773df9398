//! Drives a source as the engine would: every read succeeds, up to a point that the test picks.

use super::*;

pub struct Rig {
    pub folder: PathBuf,
    pub keys: String,
    pub context: Context,
    pub state: Scope,
    /// Of the first record of each chunk.
    pub names: Vec<Naming>,
    _scratch: Scratch,
}

impl Rig {
    pub fn local(keys: &str) -> Self {
        let mut rig = Self::at(Path::new(""), "type = 'file'\npath = 'in'\n", keys);
        rig.folder = rig.context.folder.join("in");
        fs::create_dir(&rig.folder).unwrap();
        rig
    }

    pub fn at(folder: &Path, place: &str, keys: &str) -> Self {
        let (scratch, settle) = (Scratch::new(), if keys.contains("settle") { "" } else { "\nsettle = '0s'" });
        let context = Context { on_error: OnError::DeadLetter, ..Context::in_folder(&scratch) };
        let keys = format!("{place}{keys}{settle}");
        Self { folder: folder.into(), keys, context, state: MemoryStore::scope(), names: Vec::new(), _scratch: scratch }
    }

    /// Each call stands for a restart.
    pub fn build(&self) -> Result<Box<dyn Operable>> {
        let (place, config) = parse_keys(&self.keys);
        build(&*place, &config, &self.context)
    }

    /// A CSV file of these ids, modified at that second of 1970.
    pub fn put(&self, name: &str, ids: &str, second: u64) {
        put(
            self.folder.join(name),
            format!("id,v\n{}", ids.split(' ').map(|id| format!("{id},x\n")).collect::<String>()),
        );
        self.date(name, UNIX_EPOCH + Duration::from_secs(second));
    }

    pub fn date(&self, name: &str, time: SystemTime) {
        fs::File::open(self.folder.join(name)).unwrap().set_modified(time).unwrap();
    }

    pub fn append(&self, name: &str, text: &str) {
        fs::File::options().append(true).open(self.folder.join(name)).unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// The ids that were read, with `!` for what was bad. Nothing succeeds after the first `limit`.
    pub async fn read(&mut self, source: &mut dyn Operable, limit: usize) -> Result<String> {
        source.open(&self.state, None).await?;
        let mut ids = Vec::new();
        loop {
            let mut txn = Txn::default();
            match source.read().await? {
                Read::Records(chunk) => {
                    self.names.push(chunk.positions.name(&chunk.batch, 0));
                    let taken = chunk.batch.len().min(limit - ids.len());
                    ids.extend(
                        chunk
                            .batch
                            .records()
                            .take(taken)
                            .map(|it| it.field("id").unwrap().as_text().unwrap().to_owned()),
                    );
                    if taken > 0 {
                        chunk.positions.advance(&chunk.batch, 0..taken, &mut txn);
                    }
                    if ids.len() == limit {
                        self.state.commit(txn, Durability::Logged).await?;
                        break;
                    }
                }
                Read::Bad(bad) => {
                    ids.push("!".into());
                    txn = bad.progress;
                }
                Read::Progress(progress) | Read::Boundary { progress, .. } => txn = progress,
                Read::End => break,
            }
            self.state.commit(txn, Durability::Logged).await?;
        }
        Ok(ids.join(" "))
    }

    /// A poll that dies before it can clean up.
    pub async fn crash_after(&mut self, limit: usize) -> String {
        self.read(&mut *self.build().unwrap(), limit).await.unwrap()
    }

    pub async fn poll(&mut self) -> String {
        let mut source = self.build().unwrap();
        let ids = self.read(&mut *source, usize::MAX).await.unwrap();
        source.release().await.unwrap();
        source.close(None).await;
        ids
    }

    /// Gives the dry run's count.
    pub async fn reset(&mut self, to: ResetTo) -> u64 {
        let mut source = self.build().unwrap();
        let count = source.count_after(&self.state, &to).await.unwrap().unwrap().count;
        let txn = source.reset(&self.state, &to).await.unwrap();
        self.state = MemoryStore::scope();
        self.state.commit(txn, Durability::Logged).await.unwrap();
        count
    }

    pub async fn assert_explains(&self, item: &str, verdict: Verdict, word: &str) {
        let got = self.build().unwrap().explain(&self.state, item).await.unwrap();
        assert!(got.verdict == verdict && got.reason.contains(word), "{item}: {got:?}");
    }

    pub fn files(&self) -> String {
        let entries = walkdir::WalkDir::new(&self.folder).sort_by_file_name().into_iter().flatten();
        let files = entries.filter(|entry| entry.file_type().is_file());
        files.map(|entry| entry.relative_path().display().to_string()).collect::<Vec<_>>().join(" ")
    }
}
