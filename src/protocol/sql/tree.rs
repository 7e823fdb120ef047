//! A parsed expression. Properties appear as their slots.

use std::cmp::Ordering;

use super::number::Number;

#[derive(Debug, PartialEq)]
pub enum Expr {
    Null,
    Boolean(bool),
    Number(Number),
    Text(Box<str>),
    Property(usize),
    Negate(Box<Expr>),
    Not(Box<Expr>),
    Logic(Connective, Box<[Expr]>),
    Equal(Box<[Expr; 2]>),
    IsNull(Box<Expr>),
    Order(Relation, Box<[Expr; 2]>),
    /// The value, the low bound and the high bound.
    Between(Box<[Expr; 3]>),
    /// The list is sorted.
    In(usize, Box<[Box<str>]>),
    Search {
        subject: Box<Expr>,
        pattern: Pattern,
        negated: bool,
    },
}

impl Expr {
    /// Whether it can stand alone, or under `AND`, `OR` or `NOT`.
    pub fn is_condition(&self) -> bool {
        !matches!(self, Self::Number(_) | Self::Text(_) | Self::Negate(_))
    }

    pub fn is_orderable(&self) -> bool {
        matches!(self, Self::Number(_) | Self::Property(_) | Self::Negate(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Connective {
    And,
    Or,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Relation {
    pub fn holds(self, ordering: Ordering) -> bool {
        match self {
            Self::Less => ordering.is_lt(),
            Self::AtMost => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::AtLeast => ordering.is_ge(),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Pattern {
    /// Neither found nor missing: the search is false, negated or not.
    Empty,
    Prefix(Box<str>),
    Suffix(Box<str>),
    Infix(Box<str>),
    /// An infix of a property, as its index among that property's needles.
    Needle(usize),
}
