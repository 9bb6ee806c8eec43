//! Compiles a CEL expression, and refuses one that names something unknown or could cost too much.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
    thread,
};

use capmesh_manifest::nearest;
use cel::{
    Env, IdedExpr, RuntimeOptions,
    common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators},
};

use crate::{
    Kind,
    kind::{compared, field},
    same_key,
};

const MAX_SOURCE_BYTES: usize = 1024;
const MAX_DEPTH: u16 = 48;
const PARSER_STACK_BYTES: usize = 64 << 20;
const MAX_SPELLINGS: usize = 16;
const MAX_ITERATIONS: u64 = 100_000;
/// Sizes are counted in sources. This is that of the largest arguments.
const VARIABLE_SIZE: usize = 4096;
const MAX_SIZE: usize = 16 * VARIABLE_SIZE;
/// Each variable, with its fields if those are fixed.
const VARIABLES: [(&str, &[&str]); 6] = [
    ("args", &[]),
    ("roles", &[]),
    ("subject", &["id", "kind", "name"]),
    ("caller", &["kind", "user_id"]),
    ("tool", &["name", "capability", "annotations"]),
    ("tenant", &["id", "plan"]),
];
const SLIPS: [(&str, &str); 4] = [
    (" and ", "write && for `and`; "),
    (" or ", "write || for `or`; "),
    ("not ", "write ! for `not`; "),
    (" = ", "write == to compare; "),
];
const TYPES: [&str; 9] = ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "uint"];

pub(crate) static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS).with_interrupt_check_frequency(1));
    Arc::new(env)
});

#[derive(Default)]
pub struct Expression {
    pub(crate) tree: IdedExpr,
    pub(crate) variables: BTreeSet<&'static str>,
    /// Its field names and strings, any of which may be a key in the arguments.
    pub(crate) words: BTreeSet<String>,
    /// Each way to choose one spelling of every word. There are several only if words differ only in case.
    pub(crate) spellings: Vec<BTreeSet<String>>,
    /// The arguments that it names as `args.name`, each also with every type that it is compared with.
    pub arguments: Vec<(String, Option<Kind>)>,
    /// It loops or matches a pattern, so it may run for longer than a call does.
    pub is_costly: bool,
}

/// The variables of the loops around a part, each with its size.
type Locals<'a> = Vec<(&'a str, usize)>;

impl Expression {
    pub fn compile(source: &str) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(format!("an expression has at most {MAX_SOURCE_BYTES} bytes"));
        }
        let tree = parse(source)?;
        let mut found = Self::default();
        found.check(&tree, &mut Locals::new(), 0)?;
        Ok(Self { tree, spellings: spellings(&found.words)?, ..found })
    }

    /// As [`Self::compile`], for one that must be true or false.
    pub fn condition(source: &str) -> Result<Self, String> {
        let mut compiled = Self::compile(source)?;
        if let Some(kind) = compiled.kind().filter(|kind| *kind != Kind::Flag) {
            return Err(format!("a condition is true or false, and this is {}", kind.name()));
        }
        if let Some(("args", name)) = field(&compiled.tree) {
            compiled.arguments.push((name.into(), Some(Kind::Flag)));
        }
        Ok(compiled)
    }

    /// The type of its value, where that is plain to see.
    pub fn kind(&self) -> Option<Kind> {
        Kind::of(&self.tree)
    }

    pub fn reads_arguments(&self) -> bool {
        self.variables.contains("args")
    }

    /// Gives how large the part's value can be. Nothing but `+` and the making of lists and maps lets a value grow.
    fn check<'a>(&mut self, part: &'a IdedExpr, locals: &mut Locals<'a>, depth: u16) -> Result<usize, String> {
        if depth > MAX_DEPTH {
            return Err(format!("an expression is nested at most {MAX_DEPTH} deep; use `in` for a list of values"));
        }
        let mut sizes = |parts: Vec<&'a IdedExpr>| -> Result<Vec<usize>, String> {
            parts.into_iter().map(|part| self.check(part, locals, depth + 1)).collect()
        };
        let size = match &part.expr {
            Expr::List(list) => sizes(list.elements.iter().collect())?.iter().sum(),
            Expr::Map(map) => sizes(map.entries.iter().flat_map(|entry| halves(&entry.expr)).collect())?.iter().sum(),
            Expr::Call(call) => {
                let sizes = sizes(call.target.as_deref().into_iter().chain(&call.args).collect())?;
                self.check_function(call)?;
                self.check_comparison(call, locals)?;
                if call.func_name == operators::ADD { sizes.iter().sum() } else { sizes.into_iter().max().unwrap_or(1) }
            }
            Expr::Select(select) => {
                let size = self.check(&select.operand, locals, depth + 1)?;
                match &select.operand.expr {
                    Expr::Ident(name) if locals.iter().all(|(local, _)| local != name) => {
                        self.check_field(name, &select.field)?;
                    }
                    _ => {}
                }
                self.words.insert(select.field.clone());
                size
            }
            Expr::Comprehension(each) => {
                let size = self.check(&each.iter_range, locals, depth + 1)?;
                if appended(&each.loop_step).is_some_and(|item| root(item) != Some(&each.iter_var)) {
                    return Err("`map` can only pick a field of each item, as in `items.map(x, x.id)`".into());
                }
                locals.extend([(&*each.iter_var, size), (&*each.accu_var, 0)]);
                self.check(&each.loop_step, locals, depth + 1)?;
                locals.truncate(locals.len() - 2);
                self.is_costly = true;
                size
            }
            Expr::Ident(name) => match locals.iter().rfind(|(local, _)| local == name) {
                Some((_, size)) => *size,
                None => self.check_variable(name)?,
            },
            Expr::Literal(literal) => {
                if let LiteralValue::String(text) = literal {
                    self.words.insert(text.inner().into());
                }
                1
            }
            Expr::Struct(_) | Expr::Unspecified => return Err("a rule has no message types; write a map".into()),
        };
        if size > MAX_SIZE {
            Err("this could build a value of over 16 times the largest arguments".into())
        } else {
            Ok(size)
        }
    }

    fn check_variable(&mut self, name: &str) -> Result<usize, String> {
        if TYPES.contains(&name) {
            return Ok(1);
        }
        let names = VARIABLES.map(|(name, _)| name);
        let known = names.iter().find(|known| **known == name).ok_or_else(|| match nearest(name, names) {
            Some(near) => format!("there is no `{name}`; did you mean `{near}`?"),
            None => {
                format!("there is no `{name}`, only {}; write args.{name} for an argument, or \"'{name}'\" for a text in its own quotes", names.join(", "))
            }
        })?;
        self.variables.insert(known);
        Ok(VARIABLE_SIZE)
    }

    fn check_field(&mut self, variable: &str, field: &str) -> Result<(), String> {
        if variable == "args" {
            self.arguments.push((field.into(), None));
        }
        match VARIABLES.iter().find(|(name, fields)| *name == variable && !fields.is_empty()) {
            Some((_, fields)) if !fields.contains(&field) => {
                Err(format!("`{variable}` has no `{field}`, only {}", fields.join(", ")))
            }
            _ => Ok(()),
        }
    }

    fn check_comparison(&mut self, call: &CallExpr, locals: &Locals) -> Result<(), String> {
        let is_local =
            |part: &&IdedExpr| field(part).is_some_and(|(name, _)| locals.iter().any(|(local, _)| *local == name));
        for [one, other] in compared(call).into_iter().filter(|pair| !pair.iter().any(is_local)) {
            match (field(one), Kind::of(one), Kind::of(other)) {
                (Some(("args", name)), _, kind) => self.arguments.push((name.into(), kind)),
                (Some((variable, name)), Some(own), Some(kind)) if own != kind => {
                    return Err(format!("`{variable}.{name}` is {}, and is compared with {}", own.name(), kind.name()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn check_function(&mut self, CallExpr { func_name: name, args, .. }: &CallExpr) -> Result<(), String> {
        if name == "matches" {
            self.is_costly = true;
            let Some(Expr::Literal(LiteralValue::String(source))) = args.last().map(|last| &last.expr) else {
                return Err("`matches` takes its pattern in quotes, and not from the call".into());
            };
            return crate::pattern::compile(source.inner()).map(drop);
        }
        let is_operator = !name.starts_with(char::is_alphabetic);
        if is_operator || ENV.function(name).is_some() { Ok(()) } else { Err(format!("there is no function `{name}`")) }
    }
}

/// On a stack of its own, since the parser's frames for a deeply nested source outgrow a usual thread's.
fn parse(source: &str) -> Result<IdedExpr, String> {
    let parse = || {
        ENV.parser().max_recursion_depth(MAX_DEPTH).parse(source).map_err(|failure| {
            let first = failure.errors.first().map(|error| format!(" at column {}: {}", error.pos.1, error.msg));
            let advice = SLIPS.iter().find(|(slip, _)| source.contains(slip)).map_or("", |(_, advice)| advice);
            format!("{advice}this is not CEL{}", first.unwrap_or_default())
        })
    };
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn_scoped(scope, parse);
        parser.map_err(|error| format!("cannot start the parser: {error}"))?.join().map_err(|_| "this is not CEL")?
    })
}

fn spellings(words: &BTreeSet<String>) -> Result<Vec<BTreeSet<String>>, String> {
    let mut choices = vec![BTreeSet::new()];
    for word in words {
        let alike = Vec::from_iter(words.iter().filter(|other| same_key(other, word)));
        if alike[0] != word {
            continue;
        }
        let with = |chosen: &BTreeSet<String>, one: &String| chosen.iter().chain([one]).cloned().collect();
        choices = choices.iter().flat_map(|chosen| alike.iter().map(|one| with(chosen, one))).collect();
        if choices.len() > MAX_SPELLINGS {
            return Err("too many of its words differ only in case; use `matches` with (?i)".into());
        }
    }
    Ok(choices)
}

fn halves(entry: &EntryExpr) -> Vec<&IdedExpr> {
    match entry {
        EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
        EntryExpr::StructField(field) => vec![&field.value],
    }
}

/// What the step of `map` or `filter` adds to its list. It is `list + [item]`, perhaps behind a condition.
fn appended(step: &IdedExpr) -> Option<&IdedExpr> {
    let Expr::Call(call) = &step.expr else { return None };
    match (call.func_name.as_str(), &call.args.get(1)?.expr) {
        (operators::CONDITIONAL, _) => appended(&call.args[1]),
        (operators::ADD, Expr::List(list)) => list.elements.first(),
        _ => None,
    }
}

/// The `x` of `x.a.b`.
fn root(part: &IdedExpr) -> Option<&String> {
    match &part.expr {
        Expr::Ident(name) => Some(name),
        Expr::Select(select) => root(&select.operand),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_or_an_unbounded_cost_is_named() {
        let doubling = (0..8).fold("true".to_owned(), |inner, _| format!("[x + x].all(x, {inner})"));
        let cases = [
            ("args.amount >", "not CEL at column"),
            ("arg.amount > 1", "did you mean `args`"),
            ("europe", "its own quotes"),
            ("args.a > 1 and args.b", "write && for"),
            ("subject.id == 7", "is a text, and is compared with a number"),
            ("subject.id in ['a', 7]", "compared with a number"),
            ("subject.email == ''", "only id, kind, name"),
            ("args.a.beginsWith('x')", "no function `beginsWith`"),
            ("args.a.matches(args.b)", "in quotes"),
            ("args.a.matches('(')", "unclosed group"),
            (r"args.a.matches('\\pL{200}')", "size limit"),
            ("args.a.matches('[ab]*a[ab]{3000}c')", "256 characters"),
            ("args.list.map(x, args.text).size() > 0", "only pick a field"),
            (&format!("[args.text].all(x, {doubling})"), "16 times"),
            (&["1"; 500].join("+"), "Recursion limit"),
            (&format!("{}1{}", "(".repeat(500), ")".repeat(500)), "not CEL"),
            (&format!("{}true", "!".repeat(2000)), "1024 bytes"),
        ];
        for (source, said) in cases {
            let problem = Expression::compile(source).err().unwrap_or_default();
            assert!(problem.contains(said), "{source}: {problem}");
        }
    }
}
