//! Evaluates a selector against one message, left to right and only as far as needed.
//!
//! The order shows: a mismatch that is reached fails the whole selector, even under `OR` or `NOT`.

use std::cell::{OnceCell, RefCell};
use std::cmp::Ordering;
use std::collections::HashMap;

use super::Selector;
use super::number::{Number, read_double, read_long};
use super::tree::{Connective, Expr, Pattern, Relation};
use crate::protocol::message::properties;

pub fn matches(selector: &Selector, list: &str) -> bool {
    let mut values: Vec<Option<Property>> = Vec::new();
    values.resize_with(selector.slots.len(), || None);
    // As in `properties::get`, the last of a name wins and an empty value counts as absent.
    for (name, text) in properties::iter(list).filter(|(_, text)| !text.is_empty()) {
        if let Some(&slot) = selector.slots.get(name) {
            values[slot] = Some(Property {
                slot,
                text,
                ..Property::default()
            });
        }
    }
    let message = Message {
        selector,
        values,
        classes: RefCell::default(),
    };
    matches!(message.truth(&selector.condition), Ok(Some(true)))
}

/// Text could not be read as the type that a comparison needs.
struct Mismatch;

/// True, false or null.
type Truth = Result<Option<bool>, Mismatch>;

/// A property's value, and the result of each pass over it that has been needed so far.
#[derive(Default)]
struct Property<'a> {
    slot: usize,
    text: &'a str,
    long: OnceCell<Option<i64>>,
    double: OnceCell<Option<f64>>,
    needles_found: OnceCell<Vec<bool>>,
    /// The same for properties whose text is the same.
    class: OnceCell<usize>,
}

#[derive(Clone, Copy)]
enum Value<'m, 'a> {
    Null,
    Boolean(bool),
    Number(Number),
    Literal(&'m str),
    Property(&'m Property<'a>),
}

impl<'m> Value<'m, '_> {
    fn text(self) -> Option<&'m str> {
        match self {
            Self::Literal(text) => Some(text),
            Self::Property(property) => Some(property.text),
            _ => None,
        }
    }

    fn long(self) -> Option<i64> {
        match self {
            Self::Property(property) => *property.long.get_or_init(|| read_long(property.text)),
            _ => read_long(self.text()?),
        }
    }

    fn double(self) -> Option<f64> {
        match self {
            Self::Property(property) => *property.double.get_or_init(|| read_double(property.text)),
            _ => read_double(self.text()?),
        }
    }

    /// Text is read as the type of the number that it meets, or as a double if it meets text.
    fn number_against(self, other: Self) -> Result<Number, Mismatch> {
        match (self, other) {
            (Self::Number(number), _) => Some(number),
            (_, Self::Number(Number::Int(_))) => {
                let int = self.long().and_then(|long| long.try_into().ok());
                int.map(Number::Int)
            }
            (_, Self::Number(Number::Long(_))) => self.long().map(Number::Long),
            _ => self.double().map(Number::Double),
        }
        .ok_or(Mismatch)
    }

    fn compare(self, other: Self) -> Result<Ordering, Mismatch> {
        let (left, right) = (self.number_against(other)?, other.number_against(self)?);
        Ok(left.compare(right))
    }
}

struct Message<'a> {
    selector: &'a Selector,
    /// By slot.
    values: Vec<Option<Property<'a>>>,
    classes: RefCell<HashMap<&'a str, usize>>,
}

impl<'a> Message<'a> {
    fn value<'m>(&'m self, expr: &'m Expr) -> Result<Value<'m, 'a>, Mismatch> {
        Ok(match expr {
            Expr::Number(number) => Value::Number(*number),
            Expr::Text(text) => Value::Literal(text),
            Expr::Property(slot) => self.values[*slot]
                .as_ref()
                .map_or(Value::Null, Value::Property),
            Expr::Negate(inner) => match self.value(inner)? {
                Value::Number(number) => Value::Number(number.negated()),
                _ => Value::Null,
            },
            condition => self.truth(condition)?.map_or(Value::Null, Value::Boolean),
        })
    }

    fn truth(&self, expr: &Expr) -> Truth {
        Ok(match expr {
            Expr::Null => None,
            Expr::Boolean(value) => Some(*value),
            // No value is a true condition, not even a property that reads "true".
            Expr::Number(_) | Expr::Text(_) | Expr::Property(_) | Expr::Negate(_) => {
                (!matches!(self.value(expr)?, Value::Null)).then_some(false)
            }
            Expr::Not(inner) => self.truth(inner)?.map(|value| !value),
            Expr::Logic(connective, operands) => {
                combine(*connective, operands.iter().map(|each| self.truth(each)))?
            }
            Expr::Equal(sides) => self.equal(self.value(&sides[0])?, self.value(&sides[1])?)?,
            Expr::IsNull(inner) => Some(matches!(self.value(inner)?, Value::Null)),
            Expr::Order(relation, sides) => {
                self.order(self.value(&sides[0])?, *relation, &sides[1])?
            }
            Expr::Between(operands) => {
                let [value, low, high] = &**operands;
                let value = self.value(value)?;
                let bounds = [(Relation::AtLeast, low), (Relation::AtMost, high)].into_iter();
                let tests = bounds.map(|(relation, bound)| self.order(value, relation, bound));
                combine(Connective::And, tests)?
            }
            Expr::In(slot, members) => self.values[*slot].as_ref().map(|property| {
                let place = members.binary_search_by(|member| (**member).cmp(property.text));
                place.is_ok()
            }),
            Expr::Search {
                subject,
                pattern,
                negated,
            } => Some(self.search(subject, pattern)? == Some(!negated)),
        })
    }

    fn equal<'m>(&self, left: Value<'m, 'a>, right: Value<'m, 'a>) -> Truth {
        use Value::{Boolean, Null, Number, Property};
        Ok(Some(match (left, right) {
            (Null, Null) => true,
            (Null, _) => return Ok(None),
            (_, Null) | (Boolean(_), Number(_)) | (Number(_), Boolean(_)) => false,
            (Boolean(left), Boolean(right)) => left == right,
            // Text becomes a boolean only on the left.
            (Boolean(_), _) => return Err(Mismatch),
            (_, Boolean(right)) => {
                right == left.text().is_some_and(|t| t.eq_ignore_ascii_case("true"))
            }
            (Number(_), _) | (_, Number(_)) => left.compare(right)?.is_eq(),
            (Property(left), Property(right)) => self.class(left) == self.class(right),
            _ => left.text() == right.text(),
        }))
    }

    fn class(&self, property: &Property<'a>) -> usize {
        *property.class.get_or_init(|| {
            let mut classes = self.classes.borrow_mut();
            *classes.entry(property.text).or_insert(property.slot)
        })
    }

    fn order<'m>(&'m self, left: Value<'m, 'a>, relation: Relation, right: &'m Expr) -> Truth {
        if let Value::Null = left {
            return Ok(None);
        }
        match self.value(right)? {
            Value::Null => Ok(None),
            right => Ok(Some(relation.holds(left.compare(right)?))),
        }
    }

    /// Null if there is no text to search, or nothing to search for.
    fn search(&self, subject: &Expr, pattern: &Pattern) -> Truth {
        let text = || Ok(self.value(subject)?.text());
        Ok(match pattern {
            Pattern::Empty => None,
            Pattern::Prefix(prefix) => text()?.map(|text| text.starts_with(&**prefix)),
            Pattern::Suffix(suffix) => text()?.map(|text| text.ends_with(&**suffix)),
            Pattern::Infix(infix) => text()?.map(|text| text.contains(&**infix)),
            Pattern::Needle(needle) => match self.value(subject)? {
                Value::Property(property) => {
                    let search = || self.selector.needles[property.slot].found_in(property.text);
                    Some(property.needles_found.get_or_init(search)[*needle])
                }
                _ => None,
            },
        })
    }
}

/// Three-valued `AND` or `OR`, which stops at the first operand that decides it.
fn combine(connective: Connective, operands: impl Iterator<Item = Truth>) -> Truth {
    let decisive = connective == Connective::Or;
    let mut outcome = Some(!decisive);
    for operand in operands {
        match operand? {
            Some(value) if value == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => outcome = None,
        }
    }
    Ok(outcome)
}
