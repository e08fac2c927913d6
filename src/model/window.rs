//! The maintenance window in which a rollout may start.

use crate::{
    api::{diagnostic::Diagnostic, pool},
    util::json::get_non_empty,
};
use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{SignedDuration, Timestamp};
use jiff_v1::tz::TimeZone;

const SECONDS_PER_YEAR: i64 = 31_556_952;
/// Unix time. Any date, even 29 February, falls on every weekday within 40 years.
const OCCURRENCE_SEARCH_START: i64 = (croner::YEAR_UPPER_LIMIT as i64 - 1970 - 41) * SECONDS_PER_YEAR;

#[derive(Clone, Debug)]
pub struct MaintenanceWindow {
    schedule: Cron,
    duration: SignedDuration,
    zone: TimeZone,
}

impl MaintenanceWindow {
    pub fn parse(window: &pool::WindowSpec) -> Result<Self, Vec<Diagnostic>> {
        let to_error =
            |field: &str, message: String| Diagnostic::invalid_spec(format!("spec.rollout.window.{field}"), message);
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        let schedule = parser.parse(&window.schedule).and_then(|cron| {
            // Rejects a date that never occurs, such as 30 February. The search for one runs until croner's last year.
            let search_start = jiff_v1::Timestamp::from_second(OCCURRENCE_SEARCH_START).unwrap_or_default();
            cron.find_next_occurrence(&search_start.to_zoned_datetime(TimeZone::UTC), true).map(|_| cron)
        });
        let schedule = schedule.map_err(|cause| {
            to_error(
                "schedule",
                format!("{:?} is not a five-field cron expression such as \"0 2 * * SAT\": {cause}", window.schedule),
            )
        });
        let allowed_range = SignedDuration::from_mins(1)..=SignedDuration::from_hours(24 * 31);
        let duration = window.duration.parse().ok().filter(|duration| allowed_range.contains(duration));
        let duration = duration.ok_or_else(|| {
            to_error("duration", format!("{:?} is not a duration from 1m to 744h, such as 4h", window.duration))
        });
        let zone_name = get_non_empty(&window.time_zone).unwrap_or("UTC");
        let zone = TimeZone::get(zone_name).map_err(|_| {
            to_error("timeZone", format!("{zone_name:?} is not an IANA time zone name such as Europe/Berlin"))
        });
        match (schedule, duration, zone) {
            (Ok(schedule), Ok(duration), Ok(zone)) => Ok(Self { schedule, duration, zone }),
            (schedule, duration, zone) => {
                Err([schedule.err(), duration.err(), zone.err()].into_iter().flatten().collect())
            }
        }
    }

    /// When the window next opens, or `None` while it is open. Daylight saving changes do not affect its duration.
    pub fn find_next_opening(&self, now: Timestamp) -> Option<Timestamp> {
        let earliest = now.saturating_sub(self.duration).unwrap_or(now);
        let opening = self.find_occurrence_after(earliest).unwrap_or(Timestamp::MAX);
        (opening > now).then_some(opening)
    }

    fn find_occurrence_after(&self, after: Timestamp) -> Option<Timestamp> {
        let after = jiff_v1::Timestamp::from_nanosecond(after.as_nanosecond()).ok()?;
        let opening = self.schedule.find_next_occurrence(&after.to_zoned_datetime(self.zone.clone()), false).ok()?;
        Timestamp::from_second(opening.timestamp().as_second()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_window(schedule: &str, duration: &str, zone: &str) -> Result<MaintenanceWindow, Vec<Diagnostic>> {
        MaintenanceWindow::parse(&pool::WindowSpec {
            schedule: schedule.into(),
            duration: duration.into(),
            time_zone: Some(zone.into()),
        })
    }

    #[test]
    fn window_handles_daylight_saving_transitions() {
        // Berlin skips 02:00-03:00 on 28 March 2027 and repeats it on 31 October.
        let window = parse_window("30 2 * * *", "1h", "Europe/Berlin").unwrap();
        for (now, until) in [
            ("2027-01-10T01:29:59Z", Some("2027-01-10T01:30:00Z")),
            ("2027-01-10T01:30:00Z", None),
            ("2027-01-10T02:29:59.5Z", None),
            ("2027-01-10T02:30:00Z", Some("2027-01-11T01:30:00Z")),
            ("2027-07-10T00:00:00Z", Some("2027-07-10T00:30:00Z")),
            ("2027-03-28T00:00:00Z", Some("2027-03-28T01:00:00Z")),
            ("2027-03-28T01:45:00Z", None),
            ("2027-10-31T00:45:00Z", None),
            ("2027-10-31T01:45:00Z", Some("2027-11-01T01:30:00Z")),
        ] {
            assert_eq!(window.find_next_opening(now.parse().unwrap()), until.map(|at| at.parse().unwrap()), "{now}");
        }
    }

    #[test]
    fn a_schedule_that_occurs_rarely_is_valid() {
        for schedule in ["0 0 29 2 *", "0 0 * 2 SUN#5", "0 0 * 2 WED#5"] {
            assert!(parse_window(schedule, "1h", "UTC").is_ok(), "{schedule}");
        }
    }

    #[test]
    fn every_invalid_field_is_reported() {
        let fields: Vec<_> = parse_window("0 0 30 2 *", "4", "Mars/Olympus")
            .unwrap_err()
            .into_iter()
            .map(|error| error.field.unwrap().to_string())
            .collect();
        assert_eq!(fields, ["schedule", "duration", "timeZone"].map(|field| format!("spec.rollout.window.{field}")));
    }
}
