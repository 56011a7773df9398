//! Evaluates the usual kinds of expression, those with at most one output, without jaq's iterators
//! and their allocations. It only ever agrees with jaq or gives way to it, as it does at any error.

use std::rc::Rc;

use jaq_core::ValT;
use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::ops::{Cmp, Math};
use jaq_core::path::Part;
use tidepoll_value::{Number, Text};

use super::builtins;
use super::operators::part_of;
use super::value::{Value, get, set};

pub enum Node {
    Input,
    Null,
    Bool(bool),
    Number(Number),
    Text(Text),
    Variable(usize),
    /// A field of the input.
    Field(Text),
    Object(Vec<(Text, Node)>),
    /// Interpolated text.
    Joined(Vec<Node>),
    Function(fn(&Value) -> Option<Value>),
    Pipe(Box<[Node; 2]>),
    Binary(Operator, Box<[Node; 2]>),
    If(Box<[Node; 3]>),
    Assign(Text, Box<Node>),
    Empty,
}

#[derive(Clone, Copy)]
pub enum Operator {
    Math(Math),
    Compare(Cmp),
    Alternative,
    And,
    Or,
}

pub enum NoValue {
    Empty,
    /// jaq must decide.
    Unsure,
}

impl Node {
    /// `None` if the expression holds anything else.
    pub fn new(term: &Term<&str>, variables: &[String]) -> Option<Self> {
        let node = |term: &Term<&str>| Self::new(term, variables);
        let pipe = |left, right| if let Self::Input = left { right } else { Self::Pipe(Box::new([left, right])) };
        Some(match term {
            Term::Id => Self::Input,
            Term::Num(digits) => Self::Number(Number::parse(digits)?),
            Term::Var(name) => Self::Variable(variables.iter().position(|known| known == name)?),
            Term::Str(None, parts) => match literal(term) {
                Some(text) => Self::Text(text),
                None => {
                    let part = |part: &StrPart<&str, Term<&str>>| match part {
                        StrPart::Str(text) => Some(Self::Text(Text::new(text))),
                        StrPart::Char(character) => Some(Self::Text(Text::new(&character.to_string()))),
                        StrPart::Term(term) => node(term),
                    };
                    Self::Joined(parts.iter().map(part).collect::<Option<_>>()?)
                }
            },
            Term::Path(start, path) => path.0.iter().try_fold(node(start)?, |before, (part, _)| match part {
                Part::Index(name) => Some(pipe(before, Self::Field(literal(name)?))),
                Part::Range(..) => None,
            })?,
            Term::Obj(entries) => {
                let mut members: Vec<(Text, Self)> = Vec::new();
                for (name, value) in entries {
                    let name = literal(name).filter(|name| members.iter().all(|(known, _)| known != name))?;
                    members.push((name.clone(), value.as_ref().map_or(Some(Self::Field(name)), node)?));
                }
                Self::Object(members)
            }
            Term::IfThenElse(branches, otherwise) => {
                let otherwise = otherwise.as_deref().map_or(Some(Self::Input), node)?;
                branches.iter().try_rfold(otherwise, |otherwise, (condition, then)| {
                    Some(Self::If(Box::new([node(condition)?, node(then)?, otherwise])))
                })?
            }
            Term::BinOp(left, operator, right) => {
                let (left, right) = (node(left)?, node(right)?);
                let operator = match (operator, &left) {
                    (BinaryOp::Pipe(None), _) => return Some(pipe(left, right)),
                    (BinaryOp::Assign, Self::Field(name)) => return Some(Self::Assign(name.clone(), right.into())),
                    (BinaryOp::Update, Self::Field(name)) => {
                        return Some(Self::Assign(name.clone(), pipe(left, right).into()));
                    }
                    (BinaryOp::Math(operator), _) => Operator::Math(*operator),
                    (BinaryOp::Cmp(operator), _) => Operator::Compare(*operator),
                    (BinaryOp::Alt, _) => Operator::Alternative,
                    (BinaryOp::And, _) => Operator::And,
                    (BinaryOp::Or, _) => Operator::Or,
                    _ => return None,
                };
                Self::Binary(operator, Box::new([left, right]))
            }
            Term::Call(name, arguments) => match (*name, &arguments[..]) {
                ("select", [condition]) => Self::If(Box::new([node(condition)?, Self::Input, Self::Empty])),
                ("empty", []) => Self::Empty,
                ("null", []) => Self::Null,
                ("true" | "false", []) => Self::Bool(*name == "true"),
                (_, []) => Self::Function(function(name)?),
                _ => return None,
            },
            _ => return None,
        })
    }

    pub fn evaluate(&self, input: &Value, variables: &[Value]) -> Result<Value, NoValue> {
        // Whether an operand without a value hides another's error depends on jaq's order.
        let one = |node: &Self| node.evaluate(input, variables).map_err(|_| NoValue::Unsure);
        Ok(match self {
            Self::Input => input.clone(),
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(*value),
            Self::Number(number) => Value::Number(number.clone()),
            Self::Text(text) => Value::Text(text.clone()),
            Self::Variable(index) => variables.get(*index).ok_or(NoValue::Unsure)?.clone(),
            Self::Field(name) => match input {
                Value::Object(members) => get(members, name).cloned().unwrap_or_default(),
                Value::Null => Value::Null,
                _ => return Err(NoValue::Unsure),
            },
            Self::Object(entries) => {
                let mut members = Vec::with_capacity(entries.len());
                for (name, value) in entries {
                    members.push((name.clone(), one(value)?));
                }
                Value::Object(Rc::new(members))
            }
            Self::Joined(parts) => {
                parts.iter().map(|part| Ok(one(part)?.to_plain())).collect::<Result<String, _>>()?.into()
            }
            Self::Function(function) => function(input).ok_or(NoValue::Unsure)?,
            Self::Pipe(nodes) => nodes[1].evaluate(&nodes[0].evaluate(input, variables)?, variables)?,
            Self::Binary(operator, nodes) => {
                let (left, right) = (one(&nodes[0])?, || one(&nodes[1]));
                match operator {
                    Operator::Math(operator) => operator.run(left, right()?).map_err(|_| NoValue::Unsure)?,
                    Operator::Compare(operator) => {
                        left.compares(*operator, &right()?).map_err(|_| NoValue::Unsure)?.into()
                    }
                    Operator::Alternative if left.is_true() => left,
                    Operator::Alternative => right()?,
                    Operator::And => (left.is_true() && right()?.is_true()).into(),
                    Operator::Or => (left.is_true() || right()?.is_true()).into(),
                }
            }
            Self::If(nodes) => nodes[if one(&nodes[0])?.is_true() { 1 } else { 2 }].evaluate(input, variables)?,
            Self::Assign(name, value) => {
                let Value::Object(members) = input else { return Err(NoValue::Unsure) };
                let mut members = Vec::clone(members);
                set(&mut members, name.clone(), one(value)?);
                Value::Object(Rc::new(members))
            }
            Self::Empty => return Err(NoValue::Empty),
        })
    }

    /// As `reads`, but for where the field only becomes a member of the result, unchanged.
    pub fn computes_with(&self, name: &Text) -> bool {
        match self {
            Self::Input => false,
            Self::Object(entries) => {
                entries.iter().any(|(_, value)| !matches!(value, Self::Field(_)) && value.reads(name))
            }
            Self::Assign(_, value) => value.reads(name),
            Self::Pipe(nodes) if matches!(nodes[0], Self::Assign(..)) => {
                nodes.iter().any(|node| node.computes_with(name))
            }
            Self::Binary(Operator::Math(Math::Add), nodes) if matches!(**nodes, [Self::Input, Self::Object(_)]) => {
                nodes[1].reads(name)
            }
            _ => self.reads(name),
        }
    }

    /// Whether the result may depend on the input's field `name`.
    pub fn reads(&self, name: &Text) -> bool {
        match self {
            Self::Input | Self::Function(_) | Self::Assign(..) => true,
            Self::Null | Self::Bool(_) | Self::Number(_) | Self::Text(_) | Self::Variable(_) | Self::Empty => false,
            Self::Field(field) => field == name,
            Self::Object(entries) => entries.iter().any(|(_, value)| value.reads(name)),
            Self::Joined(parts) => parts.iter().any(|part| part.reads(name)),
            Self::Pipe(nodes) => nodes[0].reads(name),
            Self::Binary(_, nodes) => nodes.iter().any(|node| node.reads(name)),
            Self::If(nodes) => nodes.iter().any(|node| node.reads(name)),
        }
    }
}

fn literal(term: &Term<&str>) -> Option<Text> {
    let Term::Str(None, parts) = term else { return None };
    match parts[..] {
        [] => Some(Text::new("")),
        [StrPart::Str(text)] => Some(Text::new(text)),
        _ => None,
    }
}

fn function(name: &str) -> Option<fn(&Value) -> Option<Value>> {
    fn text(value: &Value) -> Option<&str> {
        if let Value::Text(text) = value { Some(text.as_str()) } else { None }
    }
    Some(match name {
        "not" => |value| Some((!value.is_true()).into()),
        "length" => |value| builtins::length(value.clone()).ok(),
        "tonumber" => |value| builtins::to_number(value.clone()).ok(),
        "tostring" => |value| Some(value.clone().into_string()),
        "ascii_downcase" => |value| Some(text(value)?.to_ascii_lowercase().into()),
        "ascii_upcase" => |value| Some(text(value)?.to_ascii_uppercase().into()),
        "trim" => {
            |value| if let Value::Text(whole) = value { Some(part_of(whole, whole.as_str().trim())) } else { None }
        }
        _ => return None,
    })
}
