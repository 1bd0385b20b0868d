//! Reads the parameters of `/logs/`. Status codes are the kubelet's, where it has the parameter.

use hyper::StatusCode;
use jiff::{Span, SpanRelativeTo, Timestamp};

use crate::{
    host::journal::Query,
    model::{text::one_line, unit::Unit},
};

const KERNEL: &str = "kernel";
const MAX_UNITS: usize = 4;
const MAX_TAIL: u32 = 100_000;
const MAX_PATTERN_BYTES: usize = 1024;
const PRIORITIES: [&str; 8] =
    ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];

pub type Refusal = (StatusCode, String);

fn unacceptable(why: impl ToString) -> Refusal {
    (StatusCode::NOT_ACCEPTABLE, why.to_string())
}

/// `allowed` holds the patterns of `logs.units`.
pub fn parse(parameters: &str, allowed: &[String], now: Timestamp) -> Result<Query, Refusal> {
    let mut query = Query::default();
    let mut names = Vec::new();
    for (key, value) in form_urlencoded::parse(parameters.as_bytes()) {
        let bad = |expected: &str| {
            (StatusCode::BAD_REQUEST, format!("{} must be {expected}", one_line(&key, 40)))
        };
        let time =
            || time(&value, now).ok_or_else(|| bad("an RFC 3339 time, or an age such as 15m"));
        let number = || value.parse::<i32>().map_err(|_| bad("a whole number"));
        match &*key {
            "query" | "pattern" if value.is_empty() => return Err(bad("given a value")),
            "query" => names.push(value.into_owned()),
            "sinceTime" => query.since = Some(time()?),
            "untilTime" => query.until = Some(time()?),
            "tailLines" => {
                let lines = u32::try_from(number()?).ok().filter(|&lines| lines <= MAX_TAIL);
                query.tail =
                    Some(lines.ok_or_else(|| {
                        unacceptable(format!("tailLines must be 0 to {MAX_TAIL}"))
                    })?);
            }
            "boot" if number()? > 0 => return Err(unacceptable("boot must be 0 or less")),
            "boot" => query.boot = Some(number()?),
            "pattern" if value.len() > MAX_PATTERN_BYTES || value.contains('\0') => {
                return Err(unacceptable(format!(
                    "pattern must be text of at most {MAX_PATTERN_BYTES} bytes"
                )));
            }
            "pattern" => query.pattern = Some(value.into_owned()),
            "priority" => {
                let level = (0..)
                    .zip(PRIORITIES)
                    .find(|(level, name)| *name == value || level.to_string() == value);
                query.priority =
                    Some(level.ok_or_else(|| bad("0 to 7, or a name such as warning"))?.0);
            }
            "follow" => query.follow = flag(&value).ok_or_else(|| bad("true or false"))?,
            // kubectl adds this for --request-timeout.
            "timeout" => {}
            _ => {
                return Err(bad("one of query, sinceTime, untilTime, tailLines, boot, pattern, \
                                priority and follow"));
            }
        }
    }
    if query.since.zip(query.until).is_some_and(|(since, until)| since > until) {
        return Err(unacceptable("untilTime is before sinceTime"));
    }
    Ok(Query { units: units(&names, allowed)?, ..query })
}

pub fn flag(text: &str) -> Option<bool> {
    match text {
        "" | "1" | "true" => Some(true),
        "0" | "false" => Some(false),
        _ => None,
    }
}

fn time(text: &str, now: Timestamp) -> Option<Timestamp> {
    let age =
        || text.parse::<Span>().ok()?.abs().to_duration(SpanRelativeTo::days_are_24_hours()).ok();
    // An offset's + arrives as a space unless the caller encoded it.
    let time = text.replace(' ', "+").parse().ok().or_else(|| now.checked_sub(age()?).ok())?;
    Some(time.max(Timestamp::UNIX_EPOCH))
}

fn units(names: &[String], allowed: &[String]) -> Result<Vec<Unit>, Refusal> {
    if !(1..=MAX_UNITS).contains(&names.len()) {
        return Err(unacceptable(format!("give 1 to {MAX_UNITS} units, each as query=UNIT")));
    }
    let check = |name: &String| {
        let unit: Unit =
            name.parse().map_err(|_| unacceptable(format!("query must be {}", Unit::RULE)))?;
        if unit.as_str().ends_with(".slice") {
            Err(unacceptable("a slice's log is that of every unit in it: name the unit"))
        } else if name == KERNEL && names.len() > 1 {
            Err(unacceptable("the kernel's log cannot be read together with a unit's"))
        } else if allowed.iter().any(|pattern| unit.matches(pattern)) {
            Ok(unit)
        } else {
            Err((StatusCode::FORBIDDEN, format!("logs.units on this host does not allow {name}")))
        }
    };
    let units = names.iter().map(check).collect::<Result<_, _>>()?;
    Ok(if names == [KERNEL] { Vec::new() } else { units })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(parameters: &str) -> Result<Query, u16> {
        let allowed = ["db", "postgresql*", "kernel", "s*"].map(String::from);
        parse(parameters, &allowed, "2027-01-02T00:00:00Z".parse().unwrap())
            .map_err(|(code, _)| code.as_u16())
    }

    #[test]
    fn parameters_are_read() {
        let query = read(
            "query=db&query=postgresql@15-main.service&sinceTime=1d&untilTime=2027-01-01T13:00:\
             00+01:00&priority=err&follow",
        )
        .unwrap();
        assert_eq!(
            query.units.iter().map(Unit::as_str).collect::<Vec<_>>(),
            ["db.service", "postgresql@15-main.service"]
        );
        let times = [query.since, query.until].map(|time| time.unwrap().to_string());
        assert_eq!(times, ["2027-01-01T00:00:00Z", "2027-01-01T12:00:00Z"]);
        assert_eq!((query.priority, query.follow), (Some(3), true));
        assert_eq!(read("query=kernel"), Ok(Query::default()));
    }

    #[test]
    fn each_refusal_has_its_status() {
        for (parameters, code) in [
            ("query=mydb", 403),
            ("query=db.socket", 403),
            ("query=--help", 403),
            ("query=postgresql*", 406),
            ("query=/var/log/auth.log", 406),
            ("query=system.slice", 406),
            ("query=db&query=kernel", 406),
            ("tailLines=5", 406),
            ("query=db&tailLines=100001", 406),
            ("query=db&boot=1", 406),
            ("query=db&pattern=%00", 406),
            ("query=", 400),
            ("query=db&tailLines=x", 400),
            ("query=db&sinceTime=soon", 400),
            ("query=db&tail=5", 400),
            ("query=db&priority=8", 400),
        ] {
            assert_eq!(read(parameters), Err(code), "{parameters}");
        }
    }

    #[test]
    fn no_query_reaches_a_unit_that_is_not_allowed() {
        let pieces = [
            "query=",
            "db",
            "my",
            "&",
            "*",
            "%2a",
            "%0a",
            ".",
            "service",
            "tailLines=",
            "-1",
            "sinceTime=",
            "9999y",
            "=",
            "%ff",
        ];
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..20_000 {
            let text: String =
                (0..rng.usize(1..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            if let Ok(query) =
                parse(&format!("query={text}"), &["db".into()], Timestamp::UNIX_EPOCH)
            {
                assert!(
                    !query.units.is_empty()
                        && query.units.iter().all(|unit| unit.as_str() == "db.service"),
                    "{text}"
                );
            }
        }
    }
}
