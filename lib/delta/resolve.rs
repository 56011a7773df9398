//! Works out what a commit does to each file: leaves it, gives it a deletion vector, writes it anew or removes it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use roaring::RoaringTreemap;
use tidepoll_base::error::{Error, Result};
use tidepoll_format::parquet::ParquetType;
use tidepoll_format::settings::Compression;
use tidepoll_record::{Batch, Cell};

use crate::data::reader::DataFile;
use crate::data::statistics;
use crate::data::vectors::{self, VectorFile};
use crate::data::writer::{DataWriter, NewFile};
use crate::folder::Folder;
use crate::index::KeyIndex;
use crate::keys::{Keys, Matches};
use crate::log::actions::{Action, Add};
use crate::merging::{self, Candidate};
use crate::shape::Shape;

pub struct Resolver<'a> {
    pub folder: &'a Arc<Folder>,
    pub compression: Compression,
    /// The table's after the commit.
    pub shape: &'a Shape,
    /// Whether files that exist may have other types or partitions, or a column too many.
    pub is_reshaped: bool,
    pub has_vectors: bool,
    pub index: Option<&'a KeyIndex>,
    /// Takes the names of the files that it writes, and loses those that it removes again.
    pub written: &'a mut Vec<String>,
    pub actions: Vec<Action>,
}

/// A file that has rows after the commit.
struct Kept<'a> {
    add: &'a Add,
    is_new: bool,
    /// `Some` if the commit deletes some of them.
    matches: Option<Matches>,
}

impl Kept<'_> {
    fn is_changed(&self) -> bool {
        self.is_new || self.matches.is_some()
    }
}

impl Resolver<'_> {
    /// `old` are the files that the table keeps, but for the rows that have one of the `keys`. Gives whether any row is left.
    pub fn resolve(&mut self, old: &[&Add], new: &[NewFile], keys: Option<&Keys>) -> Result<bool> {
        let search =
            |add: &&Add| keys.map_or(Ok(None), |keys| Ok(keys.find_in(self.folder, add, self.is_reshaped)?.matches));
        let found = match (keys, self.index.filter(|_| !self.is_reshaped)) {
            (Some(keys), Some(index)) => index.find(self.folder, old, keys)?,
            _ => old.iter().map(search).collect::<Result<_>>()?,
        };
        let mut files: Vec<_> =
            old.iter().zip(found).map(|(add, matches)| Kept { add, is_new: false, matches }).collect();
        let outdated = outdated_rows(new, keys);
        files.extend(new.iter().zip(outdated).map(|(file, matches)| Kept { add: &file.add, is_new: true, matches }));
        let is_spent = |file: &Kept<'_>| file.matches.as_ref().is_some_and(|it| it.deleted.len() >= it.file_rows);
        let (spent, files): (Vec<_>, Vec<_>) = files.into_iter().partition(is_spent);
        spent.iter().try_for_each(|file| self.drop_file(file, true))?;

        let (leaves_rows, merges) = (!files.is_empty(), self.merges(&files));
        for merge in &merges {
            self.rewrite(&Vec::from_iter(merge.iter().map(|index| &files[*index])))?;
        }
        let (merged, mut vectors) = (merges.into_iter().flatten().collect::<HashSet<_>>(), VectorFile::new());
        for (_, file) in
            files.into_iter().enumerate().filter(|(index, file)| file.is_changed() && !merged.contains(index))
        {
            let mut add = Add { data_change: true, ..file.add.clone() };
            if let Some(Matches { deleted, file_rows }) = file.matches {
                (add.deletion_vector, add.stats) =
                    (Some(vectors.push(deleted)?), Some(statistics::widened(&add, file_rows)));
            }
            if !file.is_new {
                self.actions.push(Action { remove: Some(file.add.removal(true)), ..Action::default() });
            }
            self.actions.push(Action { add: Some(add), ..Action::default() });
        }
        self.written.extend(vectors.store(self.folder)?);
        Ok(leaves_rows)
    }

    fn merges(&self, files: &[Kept<'_>]) -> Vec<Vec<usize>> {
        if self.is_reshaped {
            let mut all = Vec::from_iter(0..files.len());
            all.sort_by_key(|index| (&files[*index].add.partition_values, files[*index].add.modification_time));
            return vec![all];
        }
        let candidates = files.iter().map(|file| match &file.matches {
            Some(it) => Candidate { add: file.add, rows: Some(it.file_rows), deleted: it.deleted.len() },
            None => Candidate { add: file.add, rows: statistics::rows_of(file.add), deleted: file.add.deleted_rows() },
        });
        let mut merges = merging::choose(&candidates.collect::<Vec<_>>());
        if !self.has_vectors {
            let merged: HashSet<usize> = merges.iter().flatten().copied().collect();
            let with_deletes =
                (0..files.len()).filter(|index| files[*index].matches.is_some() && !merged.contains(index));
            merges.extend(with_deletes.map(|index| vec![index]));
        }
        merges
    }

    fn drop_file(&mut self, file: &Kept<'_>, data_change: bool) -> Result<()> {
        if !file.is_new {
            self.actions.push(Action { remove: Some(file.add.removal(data_change)), ..Action::default() });
            return Ok(());
        }
        let name = file.add.file();
        self.written.retain(|own| *own != name);
        self.folder.remove(&name)
    }

    /// A reader that streams an append-only table stops at a file that is removed as a change. So new rows are not merged
    /// with old ones that stay.
    fn rewrite(&mut self, files: &[&Kept<'_>]) -> Result<()> {
        let only_adds = !self.is_reshaped && files.iter().all(|file| file.matches.is_none());
        let (new, old): (Vec<&Kept<'_>>, Vec<&Kept<'_>>) = files.iter().partition(|file| file.is_new && only_adds);
        match &new[..] {
            [only] => self.actions.push(Action { add: Some(only.add.clone()), ..Action::default() }),
            new => self.copy(new, true)?,
        }
        self.copy(&old, !only_adds)
    }

    fn copy(&mut self, files: &[&Kept<'_>], data_change: bool) -> Result<()> {
        let mut writer = DataWriter::new(Arc::clone(self.folder), self.compression, self.shape);
        let copied =
            files.iter().try_for_each(|file| self.copy_rows(file, &mut writer)).and_then(|()| writer.end_files());
        self.written.append(&mut writer.begun);
        copied?;
        files.iter().try_for_each(|file| self.drop_file(file, data_change))?;
        let added = writer.ended.into_iter().map(|file| Add { data_change, ..file.add });
        self.actions.extend(added.map(|add| Action { add: Some(add), ..Action::default() }));
        Ok(())
    }

    fn copy_rows(&self, file: &Kept<'_>, writer: &mut DataWriter) -> Result<()> {
        let sources = Vec::from_iter((0..self.shape.columns.len()).map(Some));
        let deleted = match &file.matches {
            Some(matches) => matches.deleted.clone(),
            None => vectors::read(self.folder, file.add)?,
        };
        DataFile::open(self.folder, file.add, &self.shape.columns)?.read_all(&deleted, &mut |rows, _| {
            if self.is_reshaped {
                self.check(&rows)?;
            }
            let count = rows.len();
            writer.write(&Arc::new(rows), &sources, 0..count, &mut |_, _| ())
        })
    }

    /// Fails unless the new shape holds every value as it is.
    fn check(&self, rows: &Batch) -> Result<()> {
        for (at, column) in self.shape.columns.iter().enumerate() {
            let may_round = matches!(column.kind, ParquetType::Float | ParquetType::Double);
            let is_partition = self.shape.is_partitioned_by(&column.name);
            let fits =
                |cell: Cell<'_>| column.kind.holds(&cell, !may_round) && !(is_partition && cell.as_text() == Some(""));
            if !rows.records().all(|row| fits(row.cell(at))) {
                let (name, location) = (&column.name, self.folder.location());
                let role = if is_partition { "a partition" } else { "a column" };
                return Err(Error::needs_person(format!(
                    "{name:?} of the Delta table {location} would have to become {role} of type {}, which cannot hold all its values",
                    column.type_name()
                ))
                .with_help("nothing is lost. `cast` the field to text, or remove the table's folder to start anew"));
            }
        }
        Ok(())
    }
}

/// For each of the commit's own files: the rows that a later record has replaced or deleted.
fn outdated_rows(files: &[NewFile], keys: Option<&Keys>) -> Vec<Option<Matches>> {
    let starts: BTreeMap<_, _> =
        files.iter().enumerate().map(|(at, file)| ((file.partition, file.rows.start), at)).collect();
    let mut all: Vec<Option<Matches>> = files.iter().map(|_| None).collect();
    for position in keys.into_iter().flat_map(|keys| &keys.outdated) {
        let Some((&(_, start), &at)) = starts.range(..=(position.partition, position.row)).next_back() else {
            continue;
        };
        let empty = || Matches { deleted: RoaringTreemap::new(), file_rows: files[at].rows.len() as u64 };
        all[at].get_or_insert_with(empty).deleted.insert((position.row - start).into());
    }
    all
}
