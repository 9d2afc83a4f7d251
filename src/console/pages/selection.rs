//! A set of letters' numbers that is short enough for an address, such as `1-5.9`. The console's script writes and
//! reads this form too.

use std::fmt;

/// Inclusive ranges, in order.
#[derive(Default)]
pub struct Selection(Vec<(u64, u64)>);

impl Selection {
    pub fn of(numbers: impl Iterator<Item = u64>) -> Self {
        Self::of_ranges(numbers.map(|number| (number, number)).collect())
    }

    /// Reads the parameters `letters` and `letter`. A browser without scripts sends `letter` once for each ticked box.
    pub fn in_parameters(parameters: &[(String, String)]) -> Self {
        let values = parameters.iter().filter(|(name, _)| name == "letter" || name == "letters");
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some((first.parse().ok()?, last.parse().ok()?)).filter(|(first, last)| first <= last)
        };
        Self::of_ranges(values.flat_map(|(_, value)| value.split('.')).filter_map(range).collect())
    }

    fn of_ranges(mut ranges: Vec<(u64, u64)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|(first, last), (_, end)| {
            let adjoins = *first <= end.saturating_add(1);
            if adjoins {
                *end = (*last).max(*end);
            }
            adjoins
        });
        Self(ranges)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, number: u64) -> bool {
        self.0.get(self.0.partition_point(|(_, last)| *last < number)).is_some_and(|(first, _)| *first <= number)
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range =
            |(first, last): &(u64, u64)| if first == last { first.to_string() } else { format!("{first}-{last}") };
        f.write_str(&self.0.iter().map(range).collect::<Vec<_>>().join("."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_and_single_letters_are_merged_and_what_is_neither_is_left_out() {
        let given = [("letters", "7-9.1.x.5-3.8"), ("letter", "2"), ("page", "4")];
        let selection = Selection::in_parameters(&given.map(|(name, value)| (name.into(), value.into())));
        assert_eq!(selection.to_string(), "1-2.7-9");
        assert_eq!((0..11).filter(|number| selection.has(*number)).collect::<Vec<_>>(), [1, 2, 7, 8, 9]);
    }
}
