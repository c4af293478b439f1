//! The Merkle tree of RFC 9162, section 2.1.

use serde::{Deserialize, Serialize};

use crate::Digest;

/// All that is needed to extend a tree: the roots of its complete subtrees, largest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frontier {
    size: u64,
    peaks: Vec<Digest>,
}

/// The complete subtree of `2^height` leaves that ends with leaf `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    pub last: u64,
    pub height: u32,
}

pub fn leaf_hash(record: &[u8]) -> Digest {
    Digest::of_parts(&[&[0], record])
}

impl Frontier {
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Adds a leaf, and reports each subtree that it completes, from height 1 upwards.
    pub fn push(&mut self, leaf: Digest, mut completed: impl FnMut(&Digest)) {
        let mut hash = leaf;
        for _ in 0..self.size.trailing_ones() {
            let Some(left) = self.peaks.pop() else { break };
            hash = node_hash(&left, &hash);
            completed(&hash);
        }
        self.peaks.push(hash);
        self.size += 1;
    }

    pub fn root(&self) -> Digest {
        join_peaks(&self.peaks)
    }
}

/// The path from leaf `index` to the root of the first `size` leaves, lowest sibling first.
pub fn inclusion_proof<E>(
    index: u64,
    size: u64,
    mut read: impl FnMut(Node) -> Result<Digest, E>,
) -> Result<Vec<Digest>, E> {
    let mut proof = Vec::new();
    for Sibling { mut start, end } in siblings(index, size) {
        let mut peaks = Vec::new();
        while start < end {
            let height = (end - start).ilog2();
            start += 1 << height;
            peaks.push(read(Node { last: start - 1, height })?);
        }
        proof.push(join_peaks(&peaks));
    }
    Ok(proof)
}

/// The root that a proof leads to, or `None` if it has the wrong length for this position.
pub fn root_from_proof(leaf: Digest, index: u64, size: u64, proof: &[Digest]) -> Option<Digest> {
    let siblings = siblings(index, size);
    (index < size && siblings.len() == proof.len()).then(|| {
        siblings.iter().zip(proof).fold(leaf, |hash, (sibling, other)| {
            if sibling.start > index { node_hash(&hash, other) } else { node_hash(other, &hash) }
        })
    })
}

/// The leaves `start..end`.
struct Sibling {
    start: u64,
    end: u64,
}

fn siblings(index: u64, size: u64) -> Vec<Sibling> {
    let (mut start, mut end, mut found) = (0, size, Vec::new());
    while end - start > 1 {
        let split = start + (1 << (end - start - 1).ilog2());
        if index < split {
            found.push(Sibling { start: split, end });
            end = split;
        } else {
            found.push(Sibling { start, end: split });
            start = split;
        }
    }
    found.reverse();
    found
}

fn node_hash(left: &Digest, right: &Digest) -> Digest {
    Digest::of_parts(&[&[1], &left.0, &right.0])
}

fn join_peaks(peaks: &[Digest]) -> Digest {
    let root = peaks.iter().copied().rev().reduce(|right, left| node_hash(&left, &right));
    root.unwrap_or_else(|| Digest::of(b""))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The RFC's recursive definition, which shares no structure with `Frontier`.
    fn defined_root(leaves: &[Digest]) -> Digest {
        if let [leaf] = leaves {
            return *leaf;
        }
        let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
        Digest::of(&[&[1][..], &defined_root(left).0, &defined_root(right).0].concat())
    }

    #[test]
    fn the_empty_leaf_has_the_hash_of_one_zero_byte() {
        let expected = "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d";
        assert_eq!(leaf_hash(b"").to_string(), expected);
    }

    #[test]
    fn every_leaf_of_every_small_tree_is_proved_and_nothing_else_is() {
        let (mut tree, mut leaves, mut stored) = (Frontier::default(), vec![], vec![]);
        for size in 1..=70_u64 {
            let leaf = leaf_hash(&size.to_be_bytes());
            let mut column = vec![leaf];
            tree.push(leaf, |node| column.push(*node));
            leaves.push(leaf);
            stored.push(column);
            let root = Some(tree.root());
            assert_eq!(tree.root(), defined_root(&leaves));

            let read = |node: Node| {
                Ok::<_, ()>(stored[usize::try_from(node.last).unwrap()][node.height as usize])
            };
            for (index, leaf) in (0..).zip(&leaves) {
                let mut proof = inclusion_proof(index, size, read).unwrap();
                assert_eq!(root_from_proof(*leaf, index, size, &proof), root);
                assert_ne!(root_from_proof(*leaf, index + 1, size, &proof), root);
                assert_ne!(root_from_proof(Digest::ZERO, index, size, &proof), root);
                proof.push(Digest::ZERO);
                assert_eq!(root_from_proof(*leaf, index, size, &proof), None);
            }
        }
    }
}
