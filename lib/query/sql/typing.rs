//! The types of a query's columns, from the type of its input. A value that is passed on keeps its type.

use tidepoll_record::{ColumnType, DataType, FieldType, NativeType, ObjectType, json};
use tidepoll_value::time::Form;
use tidepoll_value::{Arithmetic, TextType};

use super::eval::aggregate::{Aggregate, Statistic};
use super::eval::expr::{Expr, Op, Type};
use super::eval::functions::Gives;
use super::eval::row::type_at;
use super::eval::value::Value;
use super::join::{Join, Side};
use super::plan::{Operator, Plan};

const DOUBLE: DataType = DataType::Float { bits: 64 };
/// The most digits of a decimal that is summed as one of 38. That leaves room for ten billion of the largest.
const MAX_SUMMED_DIGITS: u16 = 28;

struct Types<'a> {
    plan: &'a Plan,
    input: &'a FieldType,
    slots: Vec<FieldType>,
}

impl Plan {
    /// The fields of the rows that come out, for records of type `input`. Those of a table are in order.
    pub fn output_fields(&self, input: &FieldType) -> ObjectType {
        let mut types = Types { plan: self, input, slots: Vec::new() };
        types.slots = match &self.operator {
            None => Vec::new(),
            Some(Operator::Grouping(grouping)) => {
                let edges = [&Expr::RowTime; 2].into_iter().chain(&grouping.keys).map(|expr| types.of(expr));
                edges.chain(grouping.aggregates.iter().map(|aggregate| types.of_aggregate(aggregate))).collect()
            }
            Some(Operator::Sliding(sliding)) => {
                let results = sliding.calls.iter().map(|call| types.of_aggregate(&call.aggregate));
                results.chain(sliding.kept.iter().map(|kept| types.of(kept))).collect()
            }
        };
        types.of_columns()
    }

    pub fn output_type(&self, input: &FieldType) -> FieldType {
        let ObjectType { fields, others } = self.output_fields(input);
        FieldType::object(fields, others)
    }
}

impl Side {
    /// The type of each of its values, for records of type `input`.
    pub fn value_types(&self, input: &FieldType) -> Vec<FieldType> {
        let types = Types { plan: &self.plan, input, slots: Vec::new() };
        self.values.iter().map(|value| types.of(value)).collect()
    }
}

impl Join {
    /// `left` and `right` are the `value_types` of its sides.
    pub fn output_type(&self, mut left: Vec<FieldType>, right: Vec<FieldType>) -> FieldType {
        left.extend(right.iter().map(|own| if self.keeps_unmatched { optional(own) } else { own.clone() }));
        let ObjectType { fields, others } =
            Types { plan: &self.plan, input: &FieldType::Null, slots: left }.of_columns();
        FieldType::object(fields, others)
    }
}

/// For a value, or a record with all its fields, that may be missing.
fn optional(own: &FieldType) -> FieldType {
    let FieldType::Object(object) = own else { return own.or(&FieldType::Null) };
    let fields = object.fields.iter().map(|(name, field)| (name.clone(), field.or(&FieldType::Null)));
    FieldType::object(fields.collect(), object.others.clone())
}

impl Types<'_> {
    fn of_columns(&self) -> ObjectType {
        let (columns, mut output) = (&self.plan.columns, ObjectType { fields: Vec::new(), others: None });
        for column in columns {
            match (&column.name, self.of(&column.value)) {
                (Some(name), own) => output.fields.push((name.clone(), own)),
                (None, all) => {
                    let ObjectType { fields, others } = all.to_object();
                    let is_replaced = |name: &String| columns.iter().any(|it| it.name.as_ref() == Some(name));
                    output.fields.extend(fields.into_iter().filter(|(name, _)| !is_replaced(name)));
                    output.others = others;
                }
            }
        }
        output
    }

    fn of(&self, expr: &Expr) -> FieldType {
        match expr {
            Expr::Literal(Value::Time(time)) => match time.form {
                Form::Date => DataType::Date.into(),
                Form::Local => DataType::Timestamp { digits: 6 }.into(),
                Form::Utc => DataType::Zoned { digits: 6 }.into(),
            },
            Expr::Literal(value) => literal(value, &FieldType::Null),
            Expr::Field(field) => type_at(self.input, &self.plan.fields.names[*field]),
            Expr::RowTime => match self.plan.fields.event_time {
                Some(field) => self.as_timestamp(&Expr::Field(field)),
                None => DataType::Zoned { digits: 6 }.into(),
            },
            Expr::Record => self.input.clone(),
            Expr::Slot(slot) => self.slots[*slot].clone(),
            Expr::Call(op, args) => self.of_call(op, args),
        }
    }

    fn of_call(&self, op: &Op, args: &[Expr]) -> FieldType {
        match op {
            Op::And | Op::Or | Op::Not | Op::In | Op::IsNull | Op::IsSame | Op::Compare(..) => DataType::Bool.into(),
            Op::Case => self.one_of(args.iter().skip(1).step_by(2).chain(args.last())),
            Op::Coalesce => self.one_of(args.iter()),
            Op::Try => self.of(&args[0]),
            Op::Member(path) => type_at(&self.of(&args[0]), path),
            Op::Step(_) => self.moved(&args[0]),
            Op::Math(operator) => match (&args[0], operator, &args[1]) {
                (time, Arithmetic::Add | Arithmetic::Subtract, by) if is_interval(by) => self.moved(time),
                (by, Arithmetic::Add, time) if is_interval(by) => self.moved(time),
                (left, _, right) => calculated(&self.of(left), *operator, &self.of(right)),
            },
            Op::Cast(to) => match *to {
                Type::Bool => DataType::Bool.into(),
                Type::Double => DOUBLE.into(),
                Type::Number if matches!(self.of(&args[0]), FieldType::Untyped | FieldType::Fraction) => {
                    FieldType::Fraction
                }
                // That is `INTEGER`, which may have more digits than any column of integers holds.
                Type::Number | Type::Decimal { precision: 38, scale: 0 } => FieldType::Json,
                Type::Decimal { precision, scale } => DataType::Decimal(Some((precision as u16, scale as u16))).into(),
                Type::Text { .. } => DataType::TEXT.into(),
                Type::Date => DataType::Date.into(),
                Type::Timestamp => self.as_timestamp(&args[0]),
            },
            Op::Function(function) => match function.gives {
                Gives::Text => self.of(&args[0]).made_text(),
                Gives::Truth => DataType::Bool.into(),
                Gives::Count => DataType::BIGINT.into(),
                Gives::Argument => self.one_of(args.iter()),
                Gives::Float => DOUBLE.into(),
                Gives::Rounded
                    if args.len() == 1 && matches!(self.of(&args[0]), FieldType::Untyped | FieldType::Fraction) =>
                {
                    FieldType::Json
                }
                Gives::Alike | Gives::Rounded => {
                    calculated(&self.of(&args[0]), Arithmetic::Add, &DataType::BIGINT.into())
                }
                Gives::Power => FieldType::Fraction,
                Gives::Number => FieldType::Json,
            },
        }
    }

    fn of_aggregate(&self, aggregate: &Aggregate) -> FieldType {
        let argument = self.of(&aggregate.argument);
        match aggregate.statistic {
            Statistic::Count | Statistic::CountDistinct => DataType::BIGINT.into(),
            Statistic::Min | Statistic::Max | Statistic::First | Statistic::Last => argument.or(&FieldType::Null),
            Statistic::Sum => match argument.data() {
                Some(&DataType::Decimal(Some((..=MAX_SUMMED_DIGITS, scale @ ..=MAX_SUMMED_DIGITS)))) => {
                    DataType::Decimal(Some((38, scale))).into()
                }
                _ => calculated(&argument, Arithmetic::Add, &argument),
            },
            // The first few may happen to be whole, which must not decide a sink's column.
            Statistic::Average | Statistic::Variance { .. } => DOUBLE.into(),
        }
    }

    /// Literals are read as the type of the others.
    fn one_of<'e>(&self, exprs: impl Iterator<Item = &'e Expr>) -> FieldType {
        let (literals, others): (Vec<_>, Vec<_>) = exprs.partition(|expr| matches!(expr, Expr::Literal(_)));
        let types = others.into_iter().map(|expr| self.of(expr));
        let shared = types.reduce(|shared, own| shared.or(&own)).unwrap_or(FieldType::Null);
        literals.into_iter().fold(shared, |shared, expr| match expr {
            Expr::Literal(value) if shared != FieldType::Null => literal(value, &shared),
            _ => self.of(expr),
        })
    }

    /// A time keeps the zone that its text had, which only a source's type tells.
    fn as_timestamp(&self, time: &Expr) -> FieldType {
        match self.of(time) {
            FieldType::Column(ColumnType { data, native: native @ Some(_), .. })
                if data.text_type() == TextType::Time =>
            {
                let is_zoned = matches!(data, DataType::Zoned { .. });
                let data = if is_zoned { DataType::Zoned { digits: 6 } } else { DataType::Timestamp { digits: 6 } };
                let native = native.map(|native| NativeType { spelling: None, ..native });
                FieldType::Column(ColumnType { data, is_required: false, native })
            }
            FieldType::Column(ColumnType { data: DataType::Zoned { .. }, .. }) => DataType::Zoned { digits: 6 }.into(),
            // As `cast` gives it: each value has a zone or none.
            FieldType::Column(ColumnType { data: data @ DataType::Timestamp { .. }, .. }) => data.into(),
            _ => FieldType::Time,
        }
    }

    /// For `time` after it has been moved. It may be an interval, or a date that stays one.
    fn moved(&self, time: &Expr) -> FieldType {
        match self.of(time) {
            own if own.data() == Some(&DataType::Date) && !matches!(time, Expr::Field(_)) => FieldType::Time,
            own if own.text_type() == TextType::Time || matches!(time, Expr::Field(_)) => self.as_timestamp(time),
            _ => FieldType::Json,
        }
    }
}

/// For the result of arithmetic on values that may be numbers. A quotient may have no end, and is then a float.
fn calculated(left: &FieldType, operator: Arithmetic, right: &FieldType) -> FieldType {
    let is_float = |own: &FieldType| matches!(own.data(), Some(DataType::Float { .. }));
    // What has no type at all may be an interval.
    let is_number = |own: &FieldType| *own == FieldType::Untyped || own.data().is_some_and(DataType::is_number);
    let may_be_inexact = operator == Arithmetic::Divide || is_float(left) || is_float(right);
    if may_be_inexact && is_number(left) && is_number(right) { DOUBLE.into() } else { left.calculated(operator, right) }
}

fn is_interval(expr: &Expr) -> bool {
    match expr {
        Expr::Literal(value) => matches!(value, Value::Interval(_)),
        Expr::Call(Op::Math(Arithmetic::Multiply | Arithmetic::Divide), args) => args.iter().any(is_interval),
        _ => false,
    }
}

/// For a value that is the literal `value`, or is of the type `other`.
fn literal(value: &Value<'_>, other: &FieldType) -> FieldType {
    let mut spelled = Vec::new();
    value.write_json(&mut spelled);
    str::from_utf8(&spelled).ok().and_then(json::cell).map_or(FieldType::Json, |cell| other.or_constant(&cell))
}
