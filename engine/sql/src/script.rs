//! A script as steps, with its variables bound.

use std::ops::ControlFlow;

use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{self, Expr, Insert, TableObject, Value, visit_expressions_mut};
use datafusion::sql::sqlparser::tokenizer::Token;
use lalian::{Error, Result, Setting};

use crate::from_datafusion;

pub(crate) struct Step {
    /// From 1.
    pub(crate) number: usize,
    line: u64,
    /// For a write, the query that gives its rows.
    pub(crate) statement: Statement,
    pub(crate) write: Option<Write>,
}

pub(crate) struct Write {
    pub(crate) table: String,
    pub(crate) columns: Vec<String>,
    pub(crate) overwrites: bool,
    pub(crate) selection: Selection,
}

/// Which columns the query of a write passes on as they are.
pub(crate) enum Selection {
    /// `SELECT *`.
    All,
    /// For each item of its list, the name if that is a bare column.
    Items(Vec<Option<String>>),
}

fn selection_of(query: &ast::Query) -> Selection {
    let items = query.body.as_select().map_or(&[][..], |select| &select.projection);
    let name = |item: &ast::SelectItem| match item {
        ast::SelectItem::UnnamedExpr(expr) | ast::SelectItem::ExprWithAlias { expr, .. } => match expr {
            Expr::Identifier(name) => Some(Some(name.value.clone())),
            Expr::CompoundIdentifier(names) => Some(names.last().map(|name| name.value.clone())),
            _ => Some(None),
        },
        // After a wildcard, no item's column is known.
        _ => None,
    };
    match items {
        [ast::SelectItem::Wildcard(_)] => Selection::All,
        _ => Selection::Items(items.iter().map_while(name).collect()),
    }
}

fn location(number: usize, line: u64) -> String {
    format!("step {number} (line {line})")
}

impl Step {
    pub(crate) fn location(&self) -> String {
        location(self.number, self.line)
    }
}

/// Replaces each `$name` by its value in the syntax tree, where no text can become SQL.
fn bind(statement: &mut Statement, variables: &[(String, String)]) -> Result<()> {
    let statement = match statement {
        Statement::Statement(statement) => statement,
        Statement::Explain(explain) => return bind(&mut explain.statement, variables),
        _ => return Ok(()),
    };
    let outcome = visit_expressions_mut(&mut **statement, |expression| {
        if let Expr::Value(literal) = expression
            && let Value::Placeholder(name) = &literal.value
        {
            let Some((_, text)) = variables.iter().rfind(|known| known.0 == name[1..]) else {
                let value = Setting::Pair(name[1..].to_owned(), "VALUE".into());
                return ControlFlow::Break(Error::invalid(format_args!("{name} has no value")).suggest(
                    "var",
                    value,
                    "gives it one",
                ));
            };
            literal.value = Value::SingleQuotedString(text.clone());
        }
        ControlFlow::Continue(())
    });
    outcome.break_value().map_or(Ok(()), Err)
}

/// The view or table that a statement makes, for later steps to read.
pub(crate) fn defined_name(statement: &Statement) -> Option<String> {
    let Statement::Statement(statement) = statement else { return None };
    match &**statement {
        ast::Statement::CreateView(view) => Some(last_name(&view.name)),
        ast::Statement::CreateTable(table) => Some(last_name(&table.name)),
        _ => None,
    }
}

fn last_name(name: &ast::ObjectName) -> String {
    name.0.last().and_then(|part| part.as_ident()).map(|name| name.value.clone()).unwrap_or_default()
}

/// An insert is not left to DataFusion, whose casts would round a value that does not fit where a table refuses it.
fn split_insert(insert: &Insert) -> Result<(Statement, Option<Write>)> {
    let is_plain = insert.on.is_none() && insert.returning.is_none() && insert.partitioned.is_none() && !insert.ignore;
    let (TableObject::TableName(table), Some(query), true) =
        (&insert.table, &insert.source, is_plain && insert.or.is_none())
    else {
        return Err(Error::invalid(
            "a write is INSERT INTO or INSERT OVERWRITE, a table, perhaps its columns, and a query",
        ));
    };
    let [ast::ObjectNamePart::Identifier(table)] = &table.0[..] else {
        return Err(Error::invalid(format_args!(
            "a table's name has no schema, as {table} does: quote it if it is a path"
        )));
    };
    let write = Write {
        // As in a query.
        table: if table.quote_style.is_some() { table.value.clone() } else { table.value.to_ascii_lowercase() },
        columns: insert.columns.iter().map(last_name).collect(),
        overwrites: insert.overwrite,
        selection: selection_of(query),
    };
    Ok((Statement::Statement(Box::new(ast::Statement::Query(query.clone()))), Some(write)))
}

/// The whole script is read first, so that a slip in its last step stops the first from running.
pub(crate) fn parse(script: &str, variables: &[(String, String)]) -> Result<Vec<Step>> {
    let script = script.strip_prefix('\u{FEFF}').unwrap_or(script);
    let mut parser = DFParserBuilder::new(script).build().map_err(from_datafusion)?;
    let mut steps = Vec::new();
    loop {
        while parser.parser.consume_token(&Token::SemiColon) {}
        let number = steps.len() + 1;
        let first = parser.parser.peek_token();
        if first.token == Token::EOF {
            return if steps.is_empty() { Err(Error::invalid("there is no SQL to run")) } else { Ok(steps) };
        }
        let mut read = || {
            let mut statement = parser.parse_statement().map_err(from_datafusion)?;
            let next = parser.parser.peek_token();
            if !matches!(next.token, Token::SemiColon | Token::EOF) {
                return Err(Error::invalid(format_args!(
                    "{} on line {} does not belong to it",
                    next.token, next.span.start.line
                )));
            }
            bind(&mut statement, variables)?;
            if let Statement::Statement(inner) = &mut statement {
                match &mut **inner {
                    ast::Statement::Insert(insert) => return split_insert(insert),
                    // Whatever a script creates ends with it, and DataFusion refuses to be told so.
                    ast::Statement::CreateView(view) => view.temporary = false,
                    ast::Statement::CreateTable(table) if table.temporary => table.temporary = false,
                    ast::Statement::CreateTable(_) => {
                        return Err(Error::invalid(
                            "a script makes only temporary tables: `lalian create` makes one that stays",
                        ));
                    }
                    _ => {}
                }
            }
            Ok((statement, None))
        };
        let line = first.span.start.line;
        let (statement, write) = read().map_err(|error| error.at(location(number, line)))?;
        steps.push(Step { number, line, statement, write });
    }
}
