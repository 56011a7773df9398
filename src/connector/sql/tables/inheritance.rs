//! A PostgreSQL table shows its inheritance children's rows too. Here each row is given to one job: that of its own
//! table, or else that of the nearest ancestor which has one.

use std::collections::{HashMap, HashSet};

use tidepoll_database::Dialect;
use tidepoll_database::table::Listed;

/// Which of the rows that a table shows are its job's.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub enum Share {
    #[default]
    All,
    /// None of its children's.
    Own,
    /// Those that meet this condition.
    Where(String),
}

/// By ID, for each of `members` that does not deliver all that it shows.
pub fn shares(listed: &[Listed], members: &[&Listed], dialect: Dialect) -> HashMap<String, Share> {
    let mut children: HashMap<&str, Vec<&Listed>> = HashMap::new();
    for table in listed {
        table.parents.iter().for_each(|parent| children.entry(parent).or_default().push(table));
    }
    let mut taken: HashSet<&str> = members.iter().map(|member| member.id.as_str()).collect();
    let mut shares = HashMap::new();
    for member in members {
        let (mut own, mut next, mut leaves_some) = (vec![*member], 0, false);
        while let Some(parent) = own.get(next).copied() {
            for child in children.get(parent.id.as_str()).into_iter().flatten() {
                if taken.insert(&child.id) {
                    own.push(child);
                } else {
                    leaves_some = true;
                }
            }
            next += 1;
        }
        if leaves_some {
            shares.insert(member.id.clone(), if own.len() == 1 { Share::Own } else { stored_in(&own, dialect) });
        }
    }
    shares
}

fn stored_in(tables: &[&Listed], dialect: Dialect) -> Share {
    let id = |table: &&Listed| {
        format!("(SELECT to_regclass({})::oid)", dialect.text(&dialect.quote_path(&table.full_path())))
    };
    Share::Where(format!("tableoid IN ({})", tables.iter().map(id).collect::<Vec<_>>().join(", ")))
}
