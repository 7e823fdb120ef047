//! Recursive descent, with the checks on operand types that need no message.
//!
//! ```text
//! or         = and { OR and }
//! and        = equality { AND equality }
//! equality   = comparison { ("=" | "<>") comparison | IS [NOT] NULL }
//! comparison = unary { ("<" | "<=" | ">" | ">=") unary
//!                    | [NOT] BETWEEN unary AND unary
//!                    | [NOT] IN "(" string { "," string } ")"
//!                    | [NOT] (CONTAINS | STARTSWITH | ENDSWITH) string }
//! unary      = ("+" | "-" | NOT) unary | "(" or ")" | name | string | number | TRUE | FALSE | NULL
//! ```

use std::collections::HashMap;

use super::lexer::{Lexer, Token};
use super::needles::Needles;
use super::tree::{Connective, Expr, Pattern};
use super::{Cause, Fault, MAX_NESTING, Selector};

/// A token adds about one node and one allocation, beside its text.
const BYTES_PER_TOKEN: usize = size_of::<Expr>() + 16;

pub fn parse(source: &str) -> Result<Selector, Fault> {
    let mut lexer = Lexer::new(source);
    let (token, at) = lexer.next()?;
    let mut parser = Parser {
        lexer,
        token,
        at,
        tokens_taken: 0,
        depth: 0,
        slots: HashMap::new(),
        needles: Vec::new(),
    };
    let whole = parser.logic(Connective::Or)?;
    // After a complete expression, `--` can only be a comment on the last line.
    if parser.token != Token::End && !source[parser.at..].starts_with("--") {
        return Err(parser.expected("AND, OR, a comparison or the end"));
    }
    let needles: Box<[Needles]> = parser.needles.iter().map(|n| Needles::new(n)).collect();
    let memory_bytes = size_of::<Selector>()
        + source.len()
        + parser.tokens_taken * BYTES_PER_TOKEN
        + parser.slots.capacity() * size_of::<(Box<str>, usize)>()
        + needles.iter().map(Needles::memory_bytes).sum::<usize>();
    Ok(Selector {
        condition: whole.condition()?.expr,
        slots: parser.slots,
        needles,
        memory_bytes,
    })
}

/// A subexpression, with where it starts and how many operators deep it is.
struct Term {
    expr: Expr,
    at: usize,
    height: usize,
}

impl Term {
    /// Applies an operator. Chains such as `a = b = c` deepen the tree though the parser does not
    /// recurse, so height has a check of its own.
    fn join<const N: usize>(
        operands: [Self; N],
        operator: impl FnOnce([Expr; N]) -> Expr,
    ) -> Result<Self, Fault> {
        let at = operands[0].at;
        let below = operands.iter().map(|term| term.height).fold(0, usize::max);
        Self::above(below, operator(operands.map(|term| term.expr)), at)
    }

    fn above(below: usize, expr: Expr, at: usize) -> Result<Self, Fault> {
        let height = below + 1;
        if height > MAX_NESTING {
            return Err(Fault(Cause::TooDeep, at));
        }
        Ok(Self { expr, at, height })
    }

    fn require(self, holds: impl FnOnce(&Expr) -> bool, cause: Cause) -> Result<Self, Fault> {
        if holds(&self.expr) {
            Ok(self)
        } else {
            Err(Fault(cause, self.at))
        }
    }

    fn condition(self) -> Result<Self, Fault> {
        self.require(Expr::is_condition, Cause::NotACondition)
    }

    fn orderable(self) -> Result<Self, Fault> {
        self.require(Expr::is_orderable, Cause::Unordered)
    }

    fn not_null(self) -> Result<Self, Fault> {
        self.require(|expr| *expr != Expr::Null, Cause::EqualsNull)
    }
}

fn negated_if(negated: bool, expr: Expr) -> Expr {
    if negated {
        Expr::Not(expr.into())
    } else {
        expr
    }
}

fn unquote(text: &str) -> Box<str> {
    text.replace("''", "'").into()
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    /// The token not yet taken, and the byte at which it starts.
    token: Token<'a>,
    at: usize,
    tokens_taken: usize,
    /// Parentheses and prefix operators now open.
    depth: usize,
    slots: HashMap<Box<str>, usize>,
    needles: Vec<Vec<Box<str>>>,
}

impl Parser<'_> {
    fn advance(&mut self) -> Result<(), Fault> {
        (self.token, self.at) = self.lexer.next()?;
        self.tokens_taken += 1;
        Ok(())
    }

    fn take(&mut self, token: Token) -> Result<bool, Fault> {
        let found = self.token == token;
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    fn expect(&mut self, token: Token, what: &'static str) -> Result<(), Fault> {
        if self.token != token {
            return Err(self.expected(what));
        }
        self.advance()
    }

    fn expected(&self, what: &'static str) -> Fault {
        Fault(Cause::Expected(what), self.at)
    }

    fn logic(&mut self, connective: Connective) -> Result<Term, Fault> {
        let operand = |parser: &mut Self| match connective {
            Connective::Or => parser.logic(Connective::And),
            Connective::And => parser.equality(),
        };
        let first = operand(self)?;
        if self.token != Token::Connective(connective) {
            return Ok(first);
        }
        let (at, mut below) = (first.at, first.height);
        let mut operands = vec![first.condition()?.expr];
        while self.take(Token::Connective(connective))? {
            let next = operand(self)?.condition()?;
            below = below.max(next.height);
            operands.push(next.expr);
        }
        Term::above(below, Expr::Logic(connective, operands.into()), at)
    }

    fn equality(&mut self) -> Result<Term, Fault> {
        let mut left = self.comparison()?;
        loop {
            left = match self.token {
                Token::Equal | Token::NotEqual => self.equal(left)?,
                Token::Is => self.null_test(left)?,
                _ => return Ok(left),
            };
        }
    }

    fn equal(&mut self, left: Term) -> Result<Term, Fault> {
        let negated = self.token == Token::NotEqual;
        self.advance()?;
        let (left, right) = (left.not_null()?, self.comparison()?.not_null()?);
        if let (Expr::Boolean(_), Expr::Number(_) | Expr::Text(_)) = (&left.expr, &right.expr) {
            return Err(Fault(Cause::BooleanMismatch, left.at));
        }
        Term::join([left, right], |sides| {
            negated_if(negated, Expr::Equal(sides.into()))
        })
    }

    fn null_test(&mut self, subject: Term) -> Result<Term, Fault> {
        self.advance()?;
        let negated = self.take(Token::Not)?;
        self.expect(Token::Null, "NULL")?;
        Term::join([subject], |[subject]| {
            negated_if(negated, Expr::IsNull(subject.into()))
        })
    }

    fn comparison(&mut self) -> Result<Term, Fault> {
        let mut left = self.unary()?;
        loop {
            let negated = self.take(Token::Not)?;
            left = match self.token {
                Token::Between => self.between(left, negated)?,
                Token::In => self.list(left, negated)?,
                Token::Contains | Token::StartsWith | Token::EndsWith => {
                    self.search(left, negated)?
                }
                _ if negated => {
                    return Err(self.expected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH"));
                }
                Token::Relation(relation) => {
                    self.advance()?;
                    let sides = [left.orderable()?, self.unary()?.orderable()?];
                    Term::join(sides, |sides| Expr::Order(relation, sides.into()))?
                }
                _ => return Ok(left),
            };
        }
    }

    fn between(&mut self, value: Term, negated: bool) -> Result<Term, Fault> {
        self.advance()?;
        let (value, low) = (value.orderable()?, self.unary()?.orderable()?);
        self.expect(Token::Connective(Connective::And), "AND")?;
        let high = self.unary()?.orderable()?;
        // RocketMQ checks neither NOT BETWEEN nor bounds with a minus sign.
        if let (Expr::Number(first), Expr::Number(second)) = (&low.expr, &high.expr)
            && first.compare(*second).is_gt()
            && !negated
        {
            return Err(Fault(Cause::ReversedBounds, low.at));
        }
        Term::join([value, low, high], |operands| {
            negated_if(negated, Expr::Between(operands.into()))
        })
    }

    fn list(&mut self, subject: Term, negated: bool) -> Result<Term, Fault> {
        let Expr::Property(slot) = subject.expr else {
            return Err(Fault(Cause::InWithoutProperty, subject.at));
        };
        self.advance()?;
        self.expect(Token::Open, "an opening parenthesis")?;
        let mut members = vec![self.string()?];
        while self.take(Token::Comma)? {
            members.push(self.string()?);
        }
        self.expect(Token::Close, "a comma or a closing parenthesis")?;
        members.sort_unstable();
        Term::join([subject], |_| {
            negated_if(negated, Expr::In(slot, members.into()))
        })
    }

    fn search(&mut self, subject: Term, negated: bool) -> Result<Term, Fault> {
        let operator = self.token;
        self.advance()?;
        let text = self.string()?;
        let pattern = match (operator, &subject.expr) {
            _ if text.is_empty() => Pattern::Empty,
            (Token::StartsWith, _) => Pattern::Prefix(text),
            (Token::EndsWith, _) => Pattern::Suffix(text),
            (_, &Expr::Property(slot)) => {
                self.needles[slot].push(text);
                Pattern::Needle(self.needles[slot].len() - 1)
            }
            _ => Pattern::Infix(text),
        };
        Term::join([subject], |[subject]| Expr::Search {
            subject: subject.into(),
            pattern,
            negated,
        })
    }

    fn string(&mut self) -> Result<Box<str>, Fault> {
        let Token::Text(text) = self.token else {
            return Err(self.expected("a string in single quotes"));
        };
        self.advance()?;
        Ok(unquote(text))
    }

    fn unary(&mut self) -> Result<Term, Fault> {
        let at = self.at;
        let expr = match self.token {
            Token::Plus | Token::Minus | Token::Not | Token::Open => return self.nested(),
            Token::Name(name) => Expr::Property(self.slot(name)),
            Token::Text(text) => Expr::Text(unquote(text)),
            Token::Number(number) => Expr::Number(number),
            Token::Boolean(value) => Expr::Boolean(value),
            Token::Null => Expr::Null,
            _ => return Err(self.expected("a property or a value")),
        };
        self.advance()?;
        let height = 0;
        Ok(Term { expr, at, height })
    }

    fn nested(&mut self) -> Result<Term, Fault> {
        let (opener, at) = (self.token, self.at);
        if self.depth == MAX_NESTING {
            return Err(Fault(Cause::TooDeep, at));
        }
        self.depth += 1;
        self.advance()?;
        let term = match opener {
            Token::Plus => self.unary()?,
            Token::Minus => Term::join([self.unary()?], |[inner]| Expr::Negate(inner.into()))?,
            Token::Not => Term::join([self.unary()?.condition()?], |[inner]| {
                Expr::Not(inner.into())
            })?,
            _ => {
                let inner = self.logic(Connective::Or)?;
                self.expect(Token::Close, "a closing parenthesis")?;
                inner
            }
        };
        self.depth -= 1;
        Ok(Term { at, ..term })
    }

    fn slot(&mut self, name: &str) -> usize {
        *self.slots.entry(name.into()).or_insert_with(|| {
            self.needles.push(Vec::new());
            self.needles.len() - 1
        })
    }
}
