//! From source text to the `cel` crate's syntax tree, and faults back to places in the text.

use cel::IdedExpr;
use cel::common::ast::SourceInfo;
use cel::parser::pratt_parser::{Lexer, Token, TokenKind};
use cel::parser::{ParseErrors, Parser, PrattParser};

const MAX_CODE_POINTS: usize = 100_000;
pub(super) const MAX_DEPTH: usize = 250;
/// A bracket takes this many times the parser's stack that an operator takes.
const BRACKET_DEPTH: usize = 4;
/// Longer expressions are refused without the slow parser's help.
const MAX_EXPLAINED_BYTES: usize = 8 << 10;
const EXPLAINER_STACK_BYTES: usize = 256 << 20;
const MAX_REPORTED: usize = 100;
/// Kubernetes' place for a fault of the whole expression.
const NOWHERE: (isize, isize) = (-1, 0);

/// What is wrong with the node of the syntax tree that has this id.
pub(super) struct Issue(pub u64, pub String);

type Placed = ((isize, isize), String);

/// Parses `source` and hands the tree to `check`. The error is the report of either.
pub(super) fn parse_and<T>(
    source: &str,
    check: impl Fn(&IdedExpr) -> Result<T, Vec<Issue>> + Sync,
) -> Result<T, String> {
    refuse_oversized(source)
        .and_then(|()| refuse_foreign_macro(source))
        .map_err(|why| report(source, vec![(NOWHERE, why)]))?;
    let parser = PrattParser::new()
        .enable_optional_syntax(true)
        .enable_variadic_operator_asts(true);
    let faults = match parser.parse(source).map(|syntax| check(&syntax)) {
        Ok(Ok(checked)) => return Ok(checked),
        Ok(Err(issues)) => issues.into_iter().map(|issue| (NOWHERE, issue.1)).collect(),
        Err(errors) => syntax_faults(errors),
    };
    Err(report(source, explain(source, &check).unwrap_or(faults)))
}

/// The fast parser keeps no places. The generated one does, and it words syntax errors as Kubernetes does,
/// but it is slow and needs a deep stack. So it runs only once something is wrong.
fn explain<T>(
    source: &str,
    check: &(impl Fn(&IdedExpr) -> Result<T, Vec<Issue>> + Sync),
) -> Option<Vec<Placed>> {
    if source.len() > MAX_EXPLAINED_BYTES {
        return None;
    }
    let again = || {
        let parser = Parser::new()
            .enable_optional_syntax(true)
            .max_recursion_depth(MAX_DEPTH as u16);
        match parser.parse_with_source_info(source) {
            Err(errors) => Some(syntax_faults(errors)),
            Ok((syntax, places)) => {
                let issues = check(&syntax).err()?.into_iter();
                Some(
                    issues
                        .map(|Issue(id, why)| (place(&places, id), why))
                        .collect(),
                )
            }
        }
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(EXPLAINER_STACK_BYTES);
        thread.spawn_scoped(scope, again).ok()?.join().ok()?
    })
}

fn syntax_faults(errors: ParseErrors) -> Vec<Placed> {
    let errors = errors.errors.into_iter();
    errors.map(|error| (error.pos, error.msg)).collect()
}

/// Line and column, both from 1.
fn place(places: &SourceInfo, id: u64) -> (isize, isize) {
    let offset = places.offset_for(id).map(|(start, _)| start as usize);
    let Some(before) = offset.and_then(|offset| places.source.get(..offset)) else {
        return NOWHERE;
    };
    let last_line = before.rsplit('\n').next().unwrap_or_default();
    (
        before.split('\n').count() as isize,
        last_line.chars().count() as isize + 1,
    )
}

fn report(source: &str, mut faults: Vec<Placed>) -> String {
    faults.sort_by_key(|(place, _)| *place);
    let describe = |((line, column), why): &Placed| {
        let head = format!("ERROR: <input>:{line}:{column}: {why}");
        let text = source.split('\n').nth((line - 1) as usize);
        match text.filter(|text| text.len() <= MAX_EXPLAINED_BYTES) {
            Some(text) => {
                let dots = ".".repeat((column - 1).max(0) as usize);
                format!("{head}\n | {text}\n | {dots}^")
            }
            None => head,
        }
    };
    let lines: Vec<String> = faults.iter().take(MAX_REPORTED).map(describe).collect();
    lines.join("\n")
}

/// The parser takes `existsOne` with one variable for `exists_one`. Kubernetes knows it only with two.
fn refuse_foreign_macro(source: &str) -> Result<(), String> {
    use TokenKind::*;
    if !source.contains("existsOne") {
        return Ok(());
    }
    let tokens: Vec<Token> = tokens(source).collect();
    let has_one_variable = |call: &[Token]| {
        let kinds: Vec<TokenKind> = call.iter().map(|token| token.kind).collect();
        source.get(call[0].start..call[0].end) == Some("existsOne")
            && matches!(kinds[1..], [TokLeftParen, TokIdent, TokComma, _, next] if next != TokComma)
    };
    if tokens.windows(6).any(has_one_variable) {
        return Err("undeclared reference to 'existsOne' (in container '')".to_owned());
    }
    Ok(())
}

fn tokens(source: &str) -> impl Iterator<Item = Token> {
    let mut lexer = Lexer::new(source);
    // Each token takes at least one byte.
    let all = std::iter::repeat_with(move || lexer.lex()).take(source.len());
    all.take_while(|token| token.kind != TokenKind::TokEnd)
        .filter(|token| !matches!(token.kind, TokenKind::TokWhitespace | TokenKind::TokComment))
}

/// How deep the tree gets between a pair of brackets.
#[derive(Default)]
struct Level {
    /// The deepest operand that a comma, a colon or a logical operator has closed.
    closed: usize,
    /// Conditionals so far: each nests all that follows it.
    conditionals: usize,
    /// Operators in the current operand, and the deepest bracket in it.
    operators: usize,
    inner: usize,
}

impl Level {
    fn depth(&self) -> usize {
        self.conditionals + self.closed.max(self.operators + self.inner)
    }
}

/// The parser limits brackets but not chains such as `a + a + ...`, which nest just as deep.
fn refuse_oversized(source: &str) -> Result<(), String> {
    use TokenKind::*;
    let size = source.chars().count();
    if size > MAX_CODE_POINTS {
        return Err(format!(
            "expression code point size exceeds limit: size: {size}, limit {MAX_CODE_POINTS}"
        ));
    }
    let (mut level, mut enclosing) = (Level::default(), Vec::new());
    // What the enclosing levels add to the depth of this one.
    let mut above = 0;
    let mut previous = TokEnd;
    for token in tokens(source).map(|token| token.kind) {
        match token {
            TokLeftParen | TokLeftBracket | TokLeftBrace => {
                level.operators += 1;
                above += level.conditionals + BRACKET_DEPTH;
                enclosing.push(std::mem::take(&mut level));
            }
            TokRightParen | TokRightBracket | TokRightBrace => {
                if let Some(outer) = enclosing.pop() {
                    let depth = std::mem::replace(&mut level, outer).depth();
                    level.inner = level.inner.max(depth);
                    above -= level.conditionals + BRACKET_DEPTH;
                }
            }
            TokComma | TokColon | TokLogicalAnd | TokLogicalOr => {
                level.closed = level.closed.max(level.operators + level.inner + 2);
                (level.operators, level.inner) = (0, 0);
            }
            // The mark of an optional field, index or item is no conditional.
            TokQuestion
                if matches!(previous, TokDot | TokLeftBracket | TokLeftBrace | TokComma) => {}
            TokQuestion => level.conditionals += 1,
            TokIdent | TokReservedWord | TokNull | TokTrue | TokFalse | TokInt | TokUint
            | TokFloat | TokString | TokBytes => {}
            _ => level.operators += 1,
        }
        previous = token;
        if above + level.depth() > MAX_DEPTH {
            return Err("max recursion depth exceeded".to_owned());
        }
    }
    Ok(())
}
