//! From a cell as it was typed to the one spelling that the store takes. Each error says how to write it.

use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

type Spelling = Result<String, &'static str>;

const PLAIN_DATES: [&str; 11] = [
    "%d.%m.%y",
    "%d.%m.%Y",
    "%Y/%m/%d",
    "%Y-%m-%d",
    "%d %B %Y",
    "%d %b %Y",
    "%B %d, %Y",
    "%b %d, %Y",
    "%d-%b-%y",
    "%d-%b-%Y",
    "%Y年%m月%d日",
];
const CLOCKS: [&str; 5] = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"];

/// Of a date such as 03/04/2026.
#[derive(Clone, Copy)]
pub(super) enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl DateOrder {
    /// If only one order makes it a date.
    pub(super) fn shown_by(cell: &str) -> Option<Self> {
        match (Self::DayFirst.read(cell), Self::MonthFirst.read(cell)) {
            (Some(_), None) => Some(Self::DayFirst),
            (None, Some(_)) => Some(Self::MonthFirst),
            _ => None,
        }
    }

    fn read(self, cell: &str) -> Option<Timestamp> {
        let dates = match self {
            Self::DayFirst => ["%d/%m/%y", "%d/%m/%Y"],
            Self::MonthFirst => ["%m/%d/%y", "%m/%d/%Y"],
        };
        in_any_of(&dates, &cell.replace('-', "/"))
    }
}

/// A year of two digits must not pass for one of the first century.
fn in_any_of(dates: &[&str], cell: &str) -> Option<Timestamp> {
    let formats = dates.iter().flat_map(|date| CLOCKS.map(|clock| [date, clock].concat()));
    let mut readings = formats.filter_map(|format| strtime::parse(format, cell).ok()?.to_datetime().ok());
    in_utc(readings.find(|it| it.year() >= 1970)?)
}

fn in_utc(time: civil::DateTime) -> Option<Timestamp> {
    TimeZone::UTC.to_timestamp(time).ok()
}

/// With no offset it is UTC. `order` is what another date of the column has shown.
pub(super) fn time(cell: &str, order: Option<DateOrder>) -> Spelling {
    let cell = cell.trim_end_matches(" UTC");
    let plain = cell.parse().ok().or_else(|| in_utc(cell.parse().ok()?)).or_else(|| in_any_of(&PLAIN_DATES, cell));
    let time = match (plain, order) {
        (Some(time), _) => Some(time),
        (None, Some(order)) => order.read(cell),
        (None, None) if DateOrder::DayFirst.read(cell) == DateOrder::MonthFirst.read(cell) => {
            DateOrder::DayFirst.read(cell)
        }
        (None, None) => return Err("it could be day or month first, so write it as 2026-03-25"),
    };
    time.map(|time| time.to_string()).ok_or("write a date as 2026-03-25, or 2026-03-25T14:30:00Z")
}

/// A count has no fraction, so a mark before three digits can only group them.
pub(super) fn count(cell: &str) -> Spelling {
    let whole = [".0", ".00", ",0", ",00"].iter().find_map(|zero| cell.strip_suffix(zero)).unwrap_or(cell);
    let groups: Vec<_> = whole.split(|c: char| c.is_whitespace() || ",.'’_".contains(c)).collect();
    let number = groups.concat().parse::<u64>().ok().filter(|_| groups[1..].iter().all(|group| group.len() == 3));
    let scientific = || cell.parse::<f64>().ok().filter(|it| cell.contains("E+") && *it >= 0.0 && it.fract() == 0.0);
    number.or_else(|| Some(scientific()? as u64)).map(|number| number.to_string()).ok_or("write it in full, as 128000")
}

pub(super) fn switch(cell: &str) -> Spelling {
    match &*cell.to_lowercase() {
        "true" | "yes" | "y" | "1" => Ok(true.to_string()),
        "false" | "no" | "n" | "0" => Ok(false.to_string()),
        _ => Err("write yes or no"),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_count_may_be_grouped_in_any_way_but_not_cut() {
        for cell in ["128000", "128,000", "128.000", "128\u{202f}000", "128,000.00", "128000.0", "1.28E+05"] {
            assert_eq!(super::count(cell).as_deref(), Ok("128000"), "{cell}");
        }
        assert!(["1.5", "128k", "-1", ".0"].iter().all(|cell| super::count(cell).is_err()));
    }
}
