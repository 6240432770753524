//! Names a term that is not computed exactly once, without sending all the terms to one rank.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use bytemuck::{Pod, Zeroable};
use halocline_kernels::engine::terms::{MAX_MEMBERS, is_term};

use super::{Source, TermSet};
use crate::host_memory;
use crate::rebuild::Rebuild;
use crate::{Error, Result};

/// Terms are first counted in buckets, and only those of one bucket are compared.
const BUCKETS: usize = 4096;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Mention {
    ids: [u64; MAX_MEMBERS],
    /// 1 from the rank that answers for the term, and -1 from each that computes it.
    weight: i64,
}

impl Mention {
    fn bucket(&self) -> usize {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(self.ids) as usize % BUCKETS
    }
}

/// Collective, for a set whose counts differ.
pub(super) fn find(rebuild: &Rebuild, set: &TermSet) -> Result<Error> {
    let (world, mut mentions) = (&rebuild.transport.world, mentions_here(rebuild, set)?);
    let mut balances = host_memory::zeroed(BUCKETS)?;
    mentions.iter().for_each(|mention| balances[mention.bucket()] += mention.weight);
    let bucket = world.add_up(rebuild.call, balances)?.iter().position(|&balance| balance != 0);
    mentions.retain(|mention| Some(mention.bucket()) == bucket);

    let mut balances = BTreeMap::<_, i64>::new();
    for Mention { ids, weight } in world.concatenate(rebuild.call, mentions)? {
        *balances.entry(ids).or_default() += weight;
    }
    let (ids, balance) = balances
        .into_iter()
        .find(|&(_, balance)| balance != 0)
        .expect("the bucket's counts differ");
    let ids = ids[..set.members].to_vec();
    Ok(if balance > 0 {
        Error::MissingPartner { ids, reach: rebuild.domain.term_reach() }
    } else {
        Error::RepeatedTerm { ids }
    })
}

fn mentions_here(
    Rebuild { particles, transport, .. }: &Rebuild,
    set: &TermSet,
) -> Result<Vec<Mention>> {
    let (ids, answered): (Vec<u64>, _) = match set.source {
        Source::Table(ref table) => {
            (table.read()?, if transport.world.rank() == 0 { table.len() } else { 0 })
        }
        Source::Column(column) => {
            let array = &particles.columns[column].array;
            let slots = array.row_bytes() / size_of::<u64>() / set.members;
            (array.read(0..particles.local)?, particles.owned * slots)
        }
    };
    let mention = |term: usize, weight| {
        let mut mention = Mention { ids: [0; MAX_MEMBERS], weight };
        mention.ids[..set.members].copy_from_slice(&ids[term * set.members..][..set.members]);
        mention
    };
    let wanted =
        (0..answered).map(|term| mention(term, 1)).filter(|term| is_term(term.ids[0], term.ids[1]));
    let list: Vec<u32> = set.list.read(0..set.list.rows())?;
    let computed = list.chunks(set.members + 1).map(|term| mention(term[set.members] as usize, -1));
    let mut mentions = Vec::new();
    host_memory::reserve(&mut mentions, answered + computed.len())?;
    mentions.extend(wanted.chain(computed));
    Ok(mentions)
}
