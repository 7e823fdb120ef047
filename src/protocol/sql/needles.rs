//! Finds which of many strings occur in a text, in one pass over it (Aho and Corasick's method).
//!
//! It records only whether each occurs, never where. Libraries list every occurrence, and for
//! needles such as `a`, `aa`, `aaa` that costs the product of their number and the text's length.

use std::collections::VecDeque;
use std::ops::Range;

const ROOT: usize = 0;

#[derive(Debug, Default, PartialEq)]
pub struct Needles {
    /// A trie in breadth-first order, so a node's children are adjacent and sorted.
    nodes: Box<[Node]>,
    /// By needle, the node that spells it.
    ends: Box<[usize]>,
}

#[derive(Debug, Default, PartialEq)]
struct Node {
    byte: u8,
    children: Range<u32>,
    /// The node that spells the longest proper suffix of what this one spells.
    fallback: u32,
}

impl Needles {
    /// No needle may be empty.
    pub fn new(needles: &[Box<str>]) -> Self {
        if needles.is_empty() {
            return Self::default();
        }
        let mut order: Vec<usize> = (0..needles.len()).collect();
        order.sort_by_key(|&needle| &needles[needle]);
        let mut nodes = vec![Node::default()];
        let mut ends = vec![ROOT; needles.len()];

        // Each entry is a node, its depth, and the needles that pass through it.
        let mut waiting = VecDeque::from([(ROOT, 0, &order[..])]);
        while let Some((parent, depth, passing)) = waiting.pop_front() {
            let next_byte = |needle: &usize| needles[*needle].as_bytes().get(depth).copied();
            let first_child = nodes.len() as u32;
            for branch in passing.chunk_by(|a, b| next_byte(a) == next_byte(b)) {
                let Some(byte) = next_byte(&branch[0]) else {
                    branch.iter().for_each(|&needle| ends[needle] = parent);
                    continue;
                };
                let fallback = match parent {
                    ROOT => ROOT,
                    _ => step(&nodes, nodes[parent].fallback as usize, byte),
                };
                waiting.push_back((nodes.len(), depth + 1, branch));
                nodes.push(Node {
                    byte,
                    children: 0..0,
                    fallback: fallback as u32,
                });
            }
            nodes[parent].children = first_child..nodes.len() as u32;
        }
        Self {
            nodes: nodes.into(),
            ends: ends.into(),
        }
    }

    /// By needle, whether `text` contains it. There must be at least one needle.
    pub fn found_in(&self, text: &str) -> Vec<bool> {
        let mut seen = vec![false; self.nodes.len()];
        let mut node = ROOT;
        for byte in text.bytes() {
            node = step(&self.nodes, node, byte);
            let mut suffix = node;
            while !seen[suffix] {
                seen[suffix] = true;
                suffix = self.nodes[suffix].fallback as usize;
            }
        }
        self.ends.iter().map(|&end| seen[end]).collect()
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.nodes) + size_of_val(&*self.ends)
    }
}

fn step(nodes: &[Node], mut node: usize, byte: u8) -> usize {
    loop {
        let Range { start, end } = nodes[node].children;
        let children = &nodes[start as usize..end as usize];
        match children.binary_search_by_key(&byte, |child| child.byte) {
            Ok(index) => return start as usize + index,
            Err(_) if node == ROOT => return ROOT,
            Err(_) => node = nodes[node].fallback as usize,
        }
    }
}
