//! The syntax of a CronJob's schedule.

use jiff::SignedDuration;

const DESCRIPTORS: [&str; 7] = [
    "yearly", "annually", "monthly", "weekly", "daily", "midnight", "hourly",
];

/// The lowest and highest value of each column, and the names of its values from the lowest on.
const COLUMNS: [(u64, u64, &str); 5] = [
    (0, 59, ""),
    (0, 23, ""),
    (1, 31, ""),
    (1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    (0, 6, "sun mon tue wed thu fri sat"),
];

pub(super) fn check(schedule: &str) -> Result<(), String> {
    if schedule.contains("TZ") {
        return Err("cannot use TZ or CRON_TZ in schedule, use timeZone field instead".to_owned());
    }
    if let Some(period) = schedule.strip_prefix("@every ") {
        let refusal =
            |_| format!("failed to parse duration {schedule}: time: invalid duration {period:?}");
        return period.parse::<SignedDuration>().map(drop).map_err(refusal);
    }
    match schedule.strip_prefix('@') {
        Some(name) if DESCRIPTORS.contains(&name) => return Ok(()),
        Some(_) => return Err(format!("unrecognized descriptor: {schedule}")),
        None => {}
    }
    let fields: Vec<_> = schedule.split_whitespace().collect();
    if fields.len() != COLUMNS.len() {
        return Err(format!(
            "expected exactly 5 fields, found {}: [{}]",
            fields.len(),
            fields.join(" ")
        ));
    }
    fields.iter().zip(COLUMNS).try_for_each(|(field, column)| {
        let mut terms = field.split(',').filter(|term| !term.is_empty());
        terms.try_for_each(|term| check_term(term, column))
    })
}

/// One of `*`, `5`, `5-9`, each perhaps with a step such as `/2`.
fn check_term(term: &str, (lowest, highest, names): (u64, u64, &str)) -> Result<(), String> {
    let number = |text: &str| {
        let refusal = |_| {
            format!(
                "failed to parse int from {text}: strconv.Atoi: parsing {text:?}: invalid syntax"
            )
        };
        text.parse::<u64>().map_err(refusal)
    };
    let value = |text: &str| {
        let mut named = names.split_whitespace().zip(lowest..);
        let found = named.find(|(name, _)| name.eq_ignore_ascii_case(text));
        found.map_or_else(|| number(text), |(_, value)| Ok(value))
    };
    let (range, step) = term.split_once('/').unwrap_or((term, "1"));
    let (from, to) = range.split_once('-').unwrap_or((range, range));
    let fault = if to.contains('-') {
        "too many hyphens".to_owned()
    } else if step.contains('/') {
        "too many slashes".to_owned()
    } else {
        let (from, to) = match from {
            "*" | "?" => (lowest, highest),
            _ => (value(from)?, value(to)?),
        };
        match number(step)? {
            _ if from < lowest => format!("beginning of range ({from}) below minimum ({lowest})"),
            _ if to > highest => format!("end of range ({to}) above maximum ({highest})"),
            _ if from > to => format!("beginning of range ({from}) beyond end of range ({to})"),
            0 => "step of range should be a positive number".to_owned(),
            _ => return Ok(()),
        }
    };
    Err(format!("{fault}: {term}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_schedule_has_five_columns_or_is_a_descriptor() {
        let cases = [
            ("0,5-9/2 ? 1 JAN-mar sun", None),
            ("@hourly", None),
            ("@every 1h30m", None),
            ("@often", Some("unrecognized descriptor: @often")),
            ("* * *", Some("expected exactly 5 fields, found 3: [* * *]")),
            (
                "61 * * * *",
                Some("end of range (61) above maximum (59): 61"),
            ),
            (
                "* * 0 * *",
                Some("beginning of range (0) below minimum (1): 0"),
            ),
            (
                "*/0 * * * *",
                Some("step of range should be a positive number: */0"),
            ),
        ];
        for (schedule, want) in cases {
            assert_eq!(super::check(schedule).err().as_deref(), want, "{schedule}");
        }
    }
}
