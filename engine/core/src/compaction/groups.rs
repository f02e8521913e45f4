//! Sorts closed rows into groups by both their start and their end, so that an as-of read skips most groups.
//!
//! A read at version V decodes a group if V lies between its least start and its greatest end. So a group costs its
//! rows times that span, and each split is the one that saves the most.

use lalian_format::index::Stamp;

const START: usize = 0;
const END: usize = 1;

/// The start and end version of a closed row.
pub(super) type Lifetime = [u64; 2];

pub(super) fn lifetime(stamp: &Stamp) -> Lifetime {
    [stamp.version.0, stamp.end.0]
}

#[derive(Debug, Clone, Copy)]
struct Split {
    group: usize,
    axis: usize,
    /// Rows of `group` that are at or above this on `axis` move to a new group.
    bound: u64,
}

#[derive(Debug, Default)]
pub(super) struct Groups(Vec<Split>);

impl Groups {
    /// At most `most` groups, none with under half its even share of `sample`.
    pub(super) fn fit(sample: Vec<Lifetime>, most: usize) -> Self {
        let least_rows = (sample.len() * 6).div_ceil(10 * most.max(1)).max(1);
        let evaluated = |mut rows: Vec<Lifetime>| (best_split(&mut rows, least_rows), rows);
        let mut groups = vec![evaluated(sample)];
        let mut splits = Vec::new();
        while groups.len() < most {
            let best = groups.iter().enumerate().filter_map(|(group, (split, _))| Some((split.as_ref()?, group))).max();
            let Some((&(_, axis, bound), group)) = best else { break };
            let (below, above) = groups[group].1.iter().partition(|row| row[axis] < bound);
            groups[group] = evaluated(below);
            groups.push(evaluated(above));
            splits.push(Split { group, axis, bound });
        }
        Self(splits)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len() + 1
    }

    pub(super) fn group_of(&self, row: Lifetime) -> usize {
        let moves = |group, split: &Split| group == split.group && row[split.axis] >= split.bound;
        self.0.iter().zip(1..).fold(0, |group, (split, new)| if moves(group, split) { new } else { group })
    }
}

/// The cost of the first row, of the first two, and so on.
fn running_costs<'a>(rows: impl Iterator<Item = &'a Lifetime>) -> Vec<u128> {
    let mut span = [u64::MAX, 0];
    let cost = |(row, count): (&Lifetime, u128)| {
        span = [span[START].min(row[START]), span[END].max(row[END])];
        count * u128::from(span[END].saturating_sub(span[START]))
    };
    rows.zip(1..).map(cost).collect()
}

/// The saving, axis and bound of the best split, if any saves something.
fn best_split(rows: &mut [Lifetime], least_rows: usize) -> Option<(u128, usize, u64)> {
    let mut best = None;
    for axis in [START, END] {
        rows.sort_unstable_by_key(|row| row[axis]);
        let below = running_costs(rows.iter());
        let above = running_costs(rows.iter().rev());
        let cuts =
            (least_rows..=rows.len().checked_sub(least_rows)?).filter(|&cut| rows[cut - 1][axis] < rows[cut][axis]);
        let saving = |cut: usize| below[rows.len() - 1] - below[cut - 1] - above[rows.len() - cut - 1];
        best = best.max(cuts.map(|cut| (saving(cut), axis, rows[cut][axis])).max());
    }
    best.filter(|(saving, ..)| *saving > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_lived_rows_are_kept_apart_from_short_lived_ones() {
        let rows: Vec<Lifetime> = (0..300).map(|n| [[1, 100], [98, 100], [1, 3]][n % 3]).collect();
        let groups = Groups::fit(rows, 3);
        let mut found = [[1, 100], [98, 100], [1, 3]].map(|row| groups.group_of(row));
        found.sort_unstable();
        assert_eq!((groups.len(), found), (3, [0, 1, 2]));
    }
}
