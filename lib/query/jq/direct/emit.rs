//! Collects instructions, and does to layouts what jq's paths do to values.

use std::sync::Arc;

use tidepoll_record::{Batch, FieldType};
use tidepoll_value::{Text, TextType};

use super::code::{Code, Function, Instruction, Layout, Object, Operation};
use super::frame::{Constant, Inputs, NULL, Place};
use super::{functions, operators};

pub struct Emitter {
    inputs: Inputs,
    /// Of the branch that is being compiled.
    pub instructions: Vec<Instruction>,
    /// Whether the records may hold a `Slot::Truth`.
    has_truths: bool,
}

/// Compiles a branch, or a change to a value. `None` if the expression cannot be compiled.
pub type Change<'c> = &'c mut dyn FnMut(&mut Emitter, &Layout) -> Option<Layout>;

impl Emitter {
    /// Comes with the layout of a record of `batch`.
    pub fn new(batch: &Batch) -> (Self, Layout) {
        let (inputs, has_truths) =
            (Inputs { register_count: 1, ..Inputs::default() }, batch.record_type().any(&FieldType::is_truth));
        let mut emitter = Self { inputs, instructions: Vec::new(), has_truths };
        let Some(schema) = batch.schema() else {
            let register = emitter.register();
            emitter.inputs.document = Some((register, batch.record_type()));
            return (emitter, Object { base: Some(Place::Register(register)), ..Object::default() }.into());
        };
        emitter.inputs.columns = schema.fields().map(|(_, own)| (own.text_type(), own)).collect();
        (emitter, Layout::of_row(schema.names().iter().map(|name| Text::of(name, TextType::String))))
    }

    pub fn finish(self, output: Layout) -> Code {
        Code { inputs: self.inputs, instructions: self.instructions, output }
    }

    pub fn register_count(&self) -> usize {
        self.inputs.register_count
    }

    fn register(&mut self) -> usize {
        self.inputs.register_count += 1;
        self.inputs.register_count - 1
    }

    pub fn constant(&mut self, constant: Constant) -> Layout {
        let register = self.register();
        self.inputs.constants.push((register, constant));
        Layout::One(Place::Register(register))
    }

    pub fn compute(&mut self, operation: Operation) -> Layout {
        let register = self.register();
        self.instructions.push(Instruction::Set(register, operation));
        Layout::One(Place::Register(register))
    }

    /// There are at most three `operands`. The others are null.
    pub fn call(&mut self, function: Function, operands: &[&Layout]) -> Layout {
        let places = [0, 1, 2].map(|at| operands.get(at).map_or(NULL, |operand| self.place(operand)));
        self.compute(Operation::Call(function, places))
    }

    /// Where `layout` is found as one value.
    pub fn place(&mut self, layout: &Layout) -> Place {
        match layout {
            Layout::One(place) => *place,
            Layout::Unreachable => NULL,
            _ => {
                let built = self.compute(Operation::Build(layout.clone()));
                self.place(&built)
            }
        }
    }

    /// The condition under which `//` passes `value` on.
    pub fn presence(&mut self, value: &Layout) -> Layout {
        if self.has_truths { self.call(operators::presence, &[value]) } else { value.clone() }
    }

    /// `compile` is called for the case that `condition` is true, and then for the case that it is not.
    pub fn branch(
        &mut self,
        condition: &Layout,
        mut compile: impl FnMut(&mut Self, bool) -> Option<Layout>,
    ) -> Option<Layout> {
        let condition = self.place(condition);
        let outer = std::mem::take(&mut self.instructions);
        let [then, otherwise] = [true, false].map(|case| (compile(self, case), std::mem::take(&mut self.instructions)));
        self.instructions = outer;
        if !then.1.is_empty() || !otherwise.1.is_empty() {
            self.instructions.push(Instruction::If(condition, then.1, otherwise.1));
        }
        Some(self.either(condition, &then.0?, &otherwise.0?))
    }

    fn either(&mut self, condition: Place, then: &Layout, otherwise: &Layout) -> Layout {
        match (then, otherwise) {
            (Layout::Unreachable, only) | (only, Layout::Unreachable) => only.clone(),
            (Layout::One(one), Layout::One(other)) if one == other => then.clone(),
            (Layout::One(_), Layout::One(_)) => {
                self.call(operators::choose, &[&Layout::One(condition), then, otherwise])
            }
            (Layout::Object(one), Layout::Object(other)) if one.has_names_of(other) => {
                let mut merged = Object::clone(one);
                for (member, other) in merged.members.iter_mut().zip(&other.members) {
                    member.value = self.either(condition, &member.value, &other.value);
                }
                merged.into()
            }
            _ => Layout::Either(condition, Arc::new([then.clone(), otherwise.clone()])),
        }
    }

    /// Compiles `change` for each layout that `layout` may turn out to be.
    fn for_each_case(&mut self, layout: &Layout, change: Change<'_>) -> Option<Layout> {
        match layout {
            Layout::Either(condition, both) => {
                self.branch(&Layout::One(*condition), |own, case| own.for_each_case(&both[usize::from(!case)], change))
            }
            Layout::Unreachable => Some(Layout::Unreachable),
            _ => change(self, layout),
        }
    }

    pub fn field(&mut self, whole: &Layout, name: &Text) -> Option<Layout> {
        self.for_each_case(whole, &mut |own, whole| {
            let Layout::Object(object) = whole else { return Some(own.search(whole, name)) };
            Some(match (object.members.iter().find(|member| member.name == *name), object.base) {
                (Some(member), _) => member.value.clone(),
                (None, Some(base)) if !object.removed.contains(name) => own.search(&Layout::One(base), name),
                (None, _) => Layout::One(NULL),
            })
        })
    }

    pub fn has_field(&mut self, whole: &Layout, name: &Text) -> Option<Layout> {
        self.for_each_case(whole, &mut |own, whole| {
            let holder = match whole {
                Layout::Object(object) => {
                    let is_member = object.members.iter().any(|member| member.name == *name);
                    match object.base.filter(|_| !is_member && !object.removed.contains(name)) {
                        Some(base) => Layout::One(base),
                        None => return Some(own.constant(Constant::Bool(is_member))),
                    }
                }
                _ => whole.clone(),
            };
            let name = own.constant(Constant::Text(name.clone()));
            Some(own.call(functions::has, &[&holder, &name]))
        })
    }

    /// For a field whose place only the record can tell.
    fn search(&mut self, whole: &Layout, name: &Text) -> Layout {
        let is_whole = |register: &usize| *whole == Layout::One(Place::Register(*register));
        let Some((_, record_type)) = self.inputs.document.as_ref().filter(|(register, _)| is_whole(register)) else {
            let name = self.constant(Constant::Text(name.clone()));
            return self.call(operators::index, &[whole, &name]);
        };
        let own = record_type.field(name.as_str()).clone();
        let known = self.inputs.fields.iter().find(|(_, known, _)| known == name).map(|(register, ..)| *register);
        Layout::One(Place::Register(known.unwrap_or_else(|| {
            let register = self.register();
            self.inputs.fields.push((register, name.clone(), own));
            register
        })))
    }

    /// Has `edit` change an object. `check` passes the values that count as one.
    pub fn edit(
        &mut self,
        whole: &Layout,
        check: Function,
        mut edit: impl FnMut(&mut Self, &mut Object) -> Option<()>,
    ) -> Option<Layout> {
        self.for_each_case(whole, &mut |own, whole| {
            let mut object = match whole {
                Layout::Object(object) => Object::clone(object),
                _ => {
                    let checked = own.call(check, &[whole]);
                    Object { base: Some(own.place(&checked)), ..Object::default() }
                }
            };
            edit(own, &mut object)?;
            Some(object.into())
        })
    }

    /// Has `change` replace the value at `path`. `check` is for the objects on the way, as in `edit`.
    pub fn update(&mut self, whole: &Layout, path: &[Text], check: Function, change: Change<'_>) -> Option<Layout> {
        let Some((name, rest)) = path.split_first() else { return change(self, whole) };
        self.edit(whole, check, |own, object| {
            let old = own.field(&object.clone().into(), name)?;
            object.set(name, own.update(&old, rest, check, change)?);
            Some(())
        })
    }

    /// As `update`, for a value that does not depend on the old one, which is then not looked for.
    pub fn assign(&mut self, whole: &Layout, path: &[Text], new: &Layout) -> Option<Layout> {
        let (name, outer) = path.split_last()?;
        self.update(whole, outer, operators::object_or_null, &mut |own, holder| {
            own.edit(holder, operators::object_or_null, |_, object| {
                object.set(name, new.clone());
                Some(())
            })
        })
    }

    pub fn delete(&mut self, whole: &Layout, path: &[Text]) -> Option<Layout> {
        let (name, outer) = path.split_last()?;
        self.update(whole, outer, operators::object, &mut |own, holder| {
            own.edit(holder, operators::object, |_, object| {
                object.remove(name);
                Some(())
            })
        })
    }
}
