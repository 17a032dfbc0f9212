//! From the claims of a verified token to a user: the rules that they must pass, and the mappings.

use serde_json::{Value, json};

use super::configuration::{ClaimOrExpression, ClaimRule, Jwt};
use crate::access::User;
use crate::cel::{CompileError, Environment, Machine, Program, Type, Val};

const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";

struct Expression {
    source: String,
    program: Program,
}

impl Expression {
    /// An error begins with `place`.
    fn compile(place: &str, source: &str, variable: &str) -> Result<Self, String> {
        let checked = Environment::default()
            .compile_any(source, &[(variable, Type::Dyn)])
            .map_err(|error| {
                let (CompileError::Source(why)
                | CompileError::ResultType(why)
                | CompileError::Constant(why)) = error;
                format!("{place}: compilation failed: {why}")
            })?;
        Ok(Self {
            source: source.to_owned(),
            program: checked.program,
        })
    }

    fn run(&self, variable: &Value) -> Result<Value, String> {
        let mut machine = Machine::with_authorizer(None);
        let result = machine.run(&self.program, &[Val::of(variable, None)]);
        let result = result.and_then(|value| value.to_json());
        let result = result.map_err(|why| format!("{:?} failed: {why}", self.source))?;
        Ok(result.unwrap_or_default())
    }
}

enum Rule {
    Equals {
        claim: String,
        value: String,
    },
    Holds {
        expression: Expression,
        message: String,
    },
}

impl Rule {
    fn of_claims(place: &str, rule: &ClaimRule) -> Result<Self, String> {
        match (rule.claim.is_empty(), rule.expression.is_empty()) {
            (false, true) if rule.message.is_empty() => Ok(Self::Equals {
                claim: rule.claim.clone(),
                value: rule.required_value.clone(),
            }),
            (true, false) if rule.required_value.is_empty() => Ok(Self::Holds {
                expression: Expression::compile(place, &rule.expression, "claims")?,
                message: rule.message.clone(),
            }),
            _ => Err(format!(
                "{place}: give a claim with its requiredValue, or an expression with its message"
            )),
        }
    }

    fn check(&self, subject: &Value) -> Result<(), String> {
        match self {
            Self::Equals { claim, value } if subject[claim] == **value => Ok(()),
            Self::Equals { claim, value } => Err(format!("the claim {claim} is not {value:?}")),
            Self::Holds { expression, .. } if expression.run(subject)? == true => Ok(()),
            Self::Holds {
                expression,
                message,
            } => Err(format!("{:?} does not hold: {message}", expression.source)),
        }
    }
}

enum Source {
    Claim { name: String, prefix: String },
    Expression(Expression),
}

impl Source {
    fn read(field: &str, given: &ClaimOrExpression) -> Result<Option<Self>, String> {
        let place = format!("claimMappings.{field}");
        let takes_prefix = field != "uid" && !given.claim.is_empty();
        if takes_prefix != given.prefix.is_some() {
            return Err(format!(
                "{place}.prefix: the claim of a username or of groups needs one, if only \"\", and nothing else takes one"
            ));
        }
        match (given.claim.is_empty(), given.expression.is_empty()) {
            (true, true) => Ok(None),
            (false, true) => Ok(Some(Self::Claim {
                name: given.claim.clone(),
                prefix: given.prefix.clone().unwrap_or_default(),
            })),
            (true, false) => Ok(Some(Self::Expression(Expression::compile(
                &place,
                &given.expression,
                "claims",
            )?))),
            (false, false) => Err(format!("{place}: give a claim or an expression, not both")),
        }
    }

    fn value(&self, claims: &Value) -> Result<(&str, Value), String> {
        match self {
            Self::Claim { name, prefix } => Ok((prefix, claims[name].clone())),
            Self::Expression(expression) => Ok(("", expression.run(claims)?)),
        }
    }

    fn one(&self, what: &str, claims: &Value) -> Result<String, String> {
        match self.value(claims)? {
            (prefix, Value::String(text)) if !text.is_empty() || what == "uid" => {
                Ok(format!("{prefix}{text}"))
            }
            _ => Err(format!("the {what} is absent or is no string")),
        }
    }

    /// A string, a list of strings, or nothing.
    fn many(&self, what: &str, claims: &Value) -> Result<Vec<String>, String> {
        let (prefix, value) = self.value(claims)?;
        let items = match value {
            Value::Null => Vec::new(),
            Value::Array(items) => items,
            one => vec![one],
        };
        let with_prefix = |item: &Value| match item.as_str() {
            Some(text) => Ok(format!("{prefix}{text}")),
            None => Err(format!("{what} must be strings")),
        };
        items
            .iter()
            .filter(|item| **item != "")
            .map(with_prefix)
            .collect()
    }
}

pub(super) struct Mapping {
    claim_rules: Vec<Rule>,
    username: Source,
    groups: Option<Source>,
    uid: Option<Source>,
    extra: Vec<(String, Source)>,
    user_rules: Vec<Rule>,
}

impl Mapping {
    /// An error begins with the path of its field.
    pub(super) fn compile(jwt: &Jwt) -> Result<Self, String> {
        let mappings = &jwt.claim_mappings;
        let username = Source::read("username", &mappings.username)?;
        let mut mapping = Self {
            claim_rules: Vec::new(),
            username: username
                .ok_or("claimMappings.username: a claim or an expression is required")?,
            groups: Source::read("groups", &mappings.groups)?,
            uid: Source::read("uid", &mappings.uid)?,
            extra: Vec::new(),
            user_rules: Vec::new(),
        };
        for (index, rule) in jwt.claim_validation_rules.iter().enumerate() {
            mapping.claim_rules.push(Rule::of_claims(
                &format!("claimValidationRules[{index}]"),
                rule,
            )?);
        }
        for (index, extra) in mappings.extra.iter().enumerate() {
            let place = format!("claimMappings.extra[{index}]");
            if !is_free_key(&extra.key) || mapping.extra.iter().any(|(key, _)| *key == extra.key) {
                return Err(format!(
                    "{place}.key: must be unique, in lower case, and a path under a domain of your own, as in example.com/team"
                ));
            }
            let expression = Expression::compile(&place, &extra.value_expression, "claims")?;
            mapping
                .extra
                .push((extra.key.clone(), Source::Expression(expression)));
        }
        for (index, rule) in jwt.user_validation_rules.iter().enumerate() {
            mapping.user_rules.push(Rule::Holds {
                expression: Expression::compile(
                    &format!("userValidationRules[{index}]"),
                    &rule.expression,
                    "user",
                )?,
                message: rule.message.clone(),
            });
        }
        let rules = jwt
            .claim_validation_rules
            .iter()
            .map(|rule| &rule.expression);
        let extra = mappings.extra.iter().map(|extra| &extra.value_expression);
        let mut sources = rules.chain(extra).chain([&mappings.username.expression]);
        if mappings.username.expression.contains("claims.email")
            && !sources.any(|source| source.contains("email_verified"))
        {
            return Err("claimMappings.username: it uses claims.email, so an expression must use claims.email_verified".to_owned());
        }
        Ok(mapping)
    }

    /// An error says why the token is refused.
    pub(super) fn user(&self, claims: &Value) -> Result<User, String> {
        self.claim_rules
            .iter()
            .try_for_each(|rule| rule.check(claims))?;
        let is_email = matches!(&self.username, Source::Claim { name, .. } if name == "email");
        if is_email
            && claims
                .get("email_verified")
                .is_some_and(|verified| *verified != true)
        {
            return Err("the email address is not verified".to_owned());
        }
        let mut user = User {
            name: self.username.one("username", claims)?,
            ..User::default()
        };
        if let Some(groups) = &self.groups {
            user.groups = groups.many("groups", claims)?;
        }
        if let Some(uid) = &self.uid {
            user.uid = uid.one("uid", claims)?;
        }
        if let Some(id) = claims["jti"].as_str().filter(|id| !id.is_empty()) {
            user.extra
                .insert(CREDENTIAL_ID.to_owned(), vec![format!("JTI={id}")]);
        }
        for (key, source) in &self.extra {
            let values = source.many(key, claims)?;
            if !values.is_empty() {
                user.extra.insert(key.clone(), values);
            }
        }
        if !self.user_rules.is_empty() {
            let shown = json!({"username": user.name, "uid": user.uid, "groups": user.groups, "extra": user.extra});
            self.user_rules
                .iter()
                .try_for_each(|rule| rule.check(&shown))?;
        }
        Ok(user)
    }
}

/// Kubernetes keeps its own domains for what it asserts itself.
fn is_free_key(key: &str) -> bool {
    let Some((domain, path)) = key.split_once('/') else {
        return false;
    };
    let is_under = |reserved: &str| domain == reserved || domain.ends_with(&format!(".{reserved}"));
    !domain.is_empty()
        && !path.is_empty()
        && key == key.to_lowercase()
        && !is_under("k8s.io")
        && !is_under("kubernetes.io")
}
