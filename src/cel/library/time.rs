//! Timestamps and durations: reading, writing, and their parts.

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, TimeDelta, Timelike};

use super::conversions::unreadable;
use super::{Function, function, price, taking};
use crate::cel::meter::{Error, Result, failure};
use crate::cel::types::{DURATION, TIMESTAMP};
use crate::cel::value::Val::{self, *};

type Moment = DateTime<FixedOffset>;

const MILLISECOND: i64 = 1_000_000;
const SECOND: i64 = 1000 * MILLISECOND;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
/// The years 1 to 9999, in seconds since 1970.
const CALENDAR: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;

/// Each unit with its short names and the start of its long one.
const UNITS: [(i64, &[&str], &str); 8] = [
    (1, &["ns"], "nano"),
    (1000, &["us", "µs", "μs"], "micro"),
    (MILLISECOND, &["ms"], "milli"),
    (SECOND, &["s"], "sec"),
    (MINUTE, &["m"], "min"),
    (HOUR, &["h", "hr"], "hour"),
    (24 * HOUR, &["d"], "day"),
    (7 * 24 * HOUR, &["w", "wk"], "week"),
];

const OF_DATE: &str = "timestamp.() int; timestamp.(string) int";
const OF_TIME: &str = "timestamp.() int; timestamp.(string) int; duration.() int";

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "duration",
        "(T) duration for duration string",
        price::unit,
        taking!(
            [Duration(span)] => Duration(*span),
            [Str(text)] => Duration(parse_duration(text).ok_or_else(|| unreadable(DURATION))?),
        ),
    ),
    function(
        "timestamp",
        "(T) timestamp for timestamp string int",
        price::unit,
        taking!(
            [Timestamp(at)] => Timestamp(*at),
            [Str(text)] => Timestamp(parse_timestamp(text).ok_or_else(|| unreadable(TIMESTAMP))?),
            [Int(seconds)] => in_calendar(DateTime::from_timestamp(*seconds, 0).map(Moment::from))?,
        ),
    ),
    function("getFullYear", OF_DATE, price::unit, |of, _| {
        part(of, |at| at.year().unsigned_abs())
    }),
    function("getMonth", OF_DATE, price::unit, |of, _| {
        part(of, |at| at.month0())
    }),
    function("getDayOfYear", OF_DATE, price::unit, |of, _| {
        part(of, |at| at.ordinal0())
    }),
    function("getDayOfMonth", OF_DATE, price::unit, |of, _| {
        part(of, |at| at.day0())
    }),
    function("getDate", OF_DATE, price::unit, |of, _| {
        part(of, |at| at.day())
    }),
    function("getDayOfWeek", OF_DATE, price::unit, |of, _| {
        part(of, |at| at.weekday().num_days_from_sunday())
    }),
    function("getHours", OF_TIME, price::unit, |of, _| {
        count(of, HOUR, |at| at.hour())
    }),
    function("getMinutes", OF_TIME, price::unit, |of, _| {
        count(of, MINUTE, |at| at.minute())
    }),
    function("getSeconds", OF_TIME, price::unit, |of, _| {
        count(of, SECOND, |at| at.second())
    }),
    function("getMilliseconds", OF_TIME, price::unit, |of, _| {
        count(of, MILLISECOND, |at| at.nanosecond() / 1_000_000)
    }),
];

fn part<'a>(arguments: &[Val], pick: fn(NaiveDateTime) -> u32) -> Result<Val<'a>> {
    let local = match arguments {
        [Timestamp(at)] => Some(at.naive_utc()),
        [Timestamp(at), Str(zone)] => Some(
            in_zone(at, zone).ok_or_else(|| failure(format!("unknown time zone {}", &**zone)))?,
        ),
        _ => None,
    };
    local
        .map(|local| Int(pick(local).into()))
        .ok_or(Error::NoOverload)
}

/// Of a duration, the whole of it in this unit.
fn count<'a>(arguments: &[Val], unit: i64, pick: fn(NaiveDateTime) -> u32) -> Result<Val<'a>> {
    match arguments {
        [Duration(span)] => Ok(Int(span / unit)),
        _ => part(arguments, pick),
    }
}

/// A zone is a name such as `Europe/Paris`, or an offset such as `-01:30`.
fn in_zone(at: &Moment, zone: &str) -> Option<NaiveDateTime> {
    let Some((hours, minutes)) = zone.split_once(':') else {
        return in_named_zone(at, if zone.is_empty() { "UTC" } else { zone });
    };
    let (hours, minutes) = (
        i64::from(hours.parse::<i16>().ok()?),
        i64::from(minutes.parse::<i16>().ok()?),
    );
    let offset = hours * 60
        + if zone.starts_with('-') {
            -minutes
        } else {
            minutes
        };
    at.naive_utc()
        .checked_add_signed(TimeDelta::try_minutes(offset)?)
}

/// jiff's zones are packed bytes. Those of chrono-tz hold pointers, which cost every process 3 MiB at start.
fn in_named_zone(at: &Moment, name: &str) -> Option<NaiveDateTime> {
    let zone = jiff::tz::TimeZoneDatabase::bundled().get(name).ok();
    let zone = zone.filter(|zone| zone.iana_name() == Some(name))?;
    // jiff's calendar ends a day before CEL's.
    let instant = jiff::Timestamp::from_second(at.timestamp()).unwrap_or(jiff::Timestamp::MAX);
    let offset = TimeDelta::seconds(zone.to_offset(instant).seconds().into());
    at.naive_utc().checked_add_signed(offset)
}

fn in_calendar<'a>(at: Option<Moment>) -> Result<Val<'a>> {
    let at = at.filter(|at| CALENDAR.contains(&at.timestamp()));
    at.map(Timestamp)
        .ok_or_else(|| failure("timestamp overflow"))
}

pub(super) fn shift<'a>(at: Moment, nanoseconds: i64) -> Result<Val<'a>> {
    in_calendar(at.checked_add_signed(TimeDelta::nanoseconds(nanoseconds)))
}

/// RFC 3339, with a capital `T` and `Z` and no leap second.
pub(in crate::cel) fn parse_timestamp(text: &str) -> Option<Moment> {
    let at = parse_field_timestamp(text).filter(|_| !text.contains([' ', 't', 'z']))?;
    (CALENDAR.contains(&at.timestamp()) && i64::from(at.nanosecond()) < SECOND).then_some(at)
}

pub(in crate::cel) fn parse_field_timestamp(text: &str) -> Option<Moment> {
    DateTime::parse_from_rfc3339(text).ok()
}

pub(in crate::cel) fn parse_date(text: &str) -> Option<Moment> {
    Some(
        text.parse::<NaiveDate>()
            .ok()?
            .and_hms_opt(0, 0, 0)?
            .and_utc()
            .into(),
    )
}

pub(in crate::cel) fn show_timestamp(at: &Moment) -> String {
    let fraction = format!(".{:09}", at.nanosecond());
    let zone = match at.offset().local_minus_utc() {
        0 => "Z".to_owned(),
        _ => at.offset().to_string(),
    };
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{}{fraction}{zone}", at.format("%Y-%m-%dT%H:%M:%S"))
}

pub(in crate::cel) fn show_duration(nanoseconds: i64) -> String {
    format!("{}s", nanoseconds as f64 / SECOND as f64)
}

fn split_at_first(text: &str, stop: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(stop).unwrap_or(text.len()))
}

/// Go's durations, such as `-1h2.5m`, in nanoseconds.
pub(in crate::cel) fn parse_duration(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if matches!(rest, "" | "0") {
        return rest.parse().ok();
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0i128;
    while !rest.is_empty() {
        let (number, after) = split_at_first(rest, |c| !is_numeric(c));
        let (name, after) = split_at_first(after, is_numeric);
        let (unit, ..) = UNITS
            .iter()
            .find(|(unit, names, _)| *unit <= HOUR && name != "hr" && names.contains(&name))?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let fraction = fraction
            .get(..18)
            .filter(|_| !fraction.contains('.'))
            .unwrap_or(fraction);
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        total = total
            .checked_add(digits.checked_mul((*unit).into())? / 10i128.pow(fraction.len() as u32))?;
        rest = after;
    }
    (if text.starts_with('-') { -total } else { total })
        .try_into()
        .ok()
}

/// A field of format `duration` may also hold counts of days or of named units, such as `2 weeks`.
pub(in crate::cel) fn parse_field_duration(text: &str) -> Option<i64> {
    if let Some(span) = parse_duration(text) {
        return Some(span);
    }
    let (mut total, mut rest) = (None, text);
    loop {
        let (_, number) = split_at_first(rest, |c| c.is_ascii_digit());
        let (count, after) = split_at_first(number, |c| !c.is_ascii_digit());
        if count.is_empty() {
            return total;
        }
        let (name, after) =
            split_at_first(after.trim_start(), |c| !c.is_ascii_alphabetic() && c != 'µ');
        let name = name.to_ascii_lowercase();
        if let Some((unit, ..)) = UNITS
            .iter()
            .find(|(_, short, long)| short.contains(&&*name) || name.starts_with(long))
        {
            total = Some(
                count
                    .parse::<i64>()
                    .ok()?
                    .checked_mul(*unit)?
                    .checked_add(total.unwrap_or(0))?,
            );
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_zone_follows_its_rules_in_every_year() {
        let cases = [
            ("2024-01-15T12:00:00Z", "Europe/Paris", Some(13)),
            ("2024-07-15T12:00:00Z", "Europe/Paris", Some(14)),
            ("2400-07-15T12:00:00Z", "Europe/Paris", Some(14)),
            ("9999-12-31T12:00:00Z", "US/Eastern", Some(7)),
            ("2024-07-15T12:00:00Z", "", Some(12)),
            ("2024-07-15T12:00:00Z", "europe/paris", None),
            ("2024-07-15T12:00:00Z", "Etc/Unknown", None),
        ];
        for (text, zone, hour) in cases {
            let local = in_zone(&parse_timestamp(text).unwrap(), zone);
            assert_eq!(local.map(|at| at.hour()), hour, "{text} in {zone}");
        }
    }
}
