//! The authorizer library: `authorizer.group('apps').resource('deployments').check('get').allowed()`.

use std::rc::Rc;

use super::{Function, function, price, taking};
use crate::cel::meter::{Error, Meter, Result, failure};
use crate::cel::value::Val::{self, Bool, Decision, Str};

/// Kubernetes' price, which leaves one expression room for two checks.
const CHECK_COST: u64 = 350_000;

/// What an expression asks about. With a `path` it concerns no resource.
#[derive(Clone, Debug, Default)]
pub(crate) struct Question {
    /// The namespace and name of an account to ask for, in place of the caller.
    pub service_account: Option<(String, String)>,
    pub verb: String,
    pub path: Option<String>,
    pub group: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
}

/// Whether it is allowed, and why.
pub(crate) type Authorizer = Rc<dyn Fn(&Question) -> (bool, String)>;

const NARROWING: &str = "resourceCheck.(string) resourceCheck";

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "serviceAccount",
        "authorizer.(string, string) authorizer",
        price::unit,
        service_account,
    ),
    function(
        "path",
        "authorizer.(string) pathCheck",
        price::unit,
        |with, meter| refine(with, meter, |asked, path| asked.path = Some(path)),
    ),
    function(
        "group",
        "authorizer.(string) groupCheck",
        price::unit,
        |with, meter| refine(with, meter, |asked, group| asked.group = group),
    ),
    function(
        "resource",
        "groupCheck.(string) resourceCheck",
        price::unit,
        |with, meter| refine(with, meter, |asked, name| asked.resource = name),
    ),
    function("subresource", NARROWING, price::unit, |with, meter| {
        refine(with, meter, |asked, name| asked.subresource = name)
    }),
    function("namespace", NARROWING, price::unit, |with, meter| {
        refine(with, meter, |asked, name| asked.namespace = name)
    }),
    function("name", NARROWING, price::unit, |with, meter| {
        refine(with, meter, |asked, name| asked.name = name)
    }),
    // RBAC does not look at selectors.
    function("fieldSelector", NARROWING, price::unit, |with, meter| {
        refine(with, meter, |_, _| {})
    }),
    function("labelSelector", NARROWING, price::unit, |with, meter| {
        refine(with, meter, |_, _| {})
    }),
    function(
        "check",
        "T.(string) decision for pathCheck resourceCheck",
        price::unit,
        check,
    ),
    function(
        "allowed",
        "decision.() bool",
        price::unit,
        taking!([Decision(allowed, _)] => Bool(*allowed)),
    ),
    function(
        "reason",
        "decision.() string",
        price::unit,
        taking!(meter, [Decision(_, reason)] => Val::text(reason.clone(), meter)?),
    ),
    // The roles are in memory, so a check cannot fail.
    function(
        "errored",
        "decision.() bool",
        price::unit,
        taking!([Decision(..)] => Bool(false)),
    ),
    function(
        "error",
        "decision.() string",
        price::unit,
        taking!([Decision(..)] => "".into()),
    ),
];

fn copy(asked: &Question, meter: &mut Meter) -> Result<Question> {
    let account = asked
        .service_account
        .iter()
        .flat_map(|(namespace, name)| [namespace, name]);
    let texts = [
        &asked.group,
        &asked.resource,
        &asked.subresource,
        &asked.namespace,
        &asked.name,
    ];
    meter.tick(
        100 + texts
            .into_iter()
            .chain(&asked.path)
            .chain(account)
            .map(String::len)
            .sum::<usize>(),
    )?;
    Ok(asked.clone())
}

fn refine<'a>(
    arguments: &[Val<'a>],
    meter: &mut Meter,
    set: fn(&mut Question, String),
) -> Result<Val<'a>> {
    let [Val::Question(asked), Str(text)] = arguments else {
        return Err(Error::NoOverload);
    };
    meter.tick(text.len())?;
    let mut asked = copy(asked, meter)?;
    set(&mut asked, (**text).to_owned());
    Ok(Val::Question(Rc::new(asked)))
}

fn service_account<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    let [Val::Question(_), Str(namespace), Str(name)] = arguments else {
        return Err(Error::NoOverload);
    };
    meter.tick(100 + namespace.len() + name.len())?;
    Ok(Val::Question(Rc::new(Question {
        service_account: Some(((**namespace).to_owned(), (**name).to_owned())),
        ..Question::default()
    })))
}

fn check<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    meter.charge(CHECK_COST)?;
    let asked = refine(arguments, meter, |asked, verb| asked.verb = verb)?;
    let (Val::Question(asked), Some(authorizer)) = (asked, &meter.authorizer) else {
        return Err(failure("no authorizer is available"));
    };
    let (allowed, reason) = authorizer(&asked);
    Ok(Decision(allowed, reason.into()))
}
